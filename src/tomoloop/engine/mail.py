"""Reports of a run by e-mail. A failed send is only a warning."""

import os
import smtplib
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from email.message import EmailMessage
from email.utils import formatdate

from tomoloop.events import Epoch, Finished, Job, Notice
from tomoloop.settings.loop import PASSWORD_VARIABLE, LoopSettings

TIMEOUT = 20  # seconds
TLS_FROM_THE_START = 465


def reported(job: Job[Finished], settings: LoopSettings) -> Job[Finished]:
    """The same job. Mail goes out from another thread, so that training never waits for it."""
    latest: Epoch | None = None
    last_sent, finished = time.monotonic(), None
    with ThreadPoolExecutor(1) as thread, closing(job):
        sending: list[Future[None]] = []

        def post(news: str, detail: str = "") -> None:
            sending.append(
                thread.submit(_send, settings, news, _summary(settings, latest) + detail)
            )

        try:
            for event in job:
                yield event
                finished = event if isinstance(event, Finished) else finished
                if isinstance(event, Epoch):
                    latest, every = event, settings.email_every
                    yield from _failures(sending, wait=False)
                    if every and not sending and time.monotonic() - last_sent >= 60 * every:
                        last_sent = time.monotonic()
                        post(f"is at epoch {event.number}")
        except Exception as error:
            post("failed", f"\n\n{error}")
            yield from _failures(sending, wait=True)
            raise
        assert finished
        post("has finished" if finished.completed else "was stopped")
        yield from _failures(sending, wait=True)
    return finished


def _failures(sending: list[Future[None]], wait: bool) -> Iterator[Notice]:
    while sending and (wait or sending[0].done()):
        if error := sending.pop(0).exception():
            yield Notice(
                f"The e-mail was not sent ({error}). Check --smtp-server and {PASSWORD_VARIABLE}.",
                warning=True,
            )


def _summary(settings: LoopSettings, epoch: Epoch | None) -> str:
    lines = [f"Run folder: {settings.folder.absolute()}"]
    if epoch:
        lines.append(f"Epoch {epoch.number}, after {epoch.elapsed / 60:.1f} minutes.")
        for side, scores in (("training", epoch.training), ("validation", epoch.validation)):
            lines += [f"{side} {name}: {value:.4g}" for name, value in scores.items()]
    return "\n".join(lines)


def _send(settings: LoopSettings, news: str, text: str) -> None:
    user = settings.smtp_user or str(settings.email)
    message = EmailMessage()
    message["From"], message["To"] = user if "@" in user else settings.email, settings.email
    message["Subject"], message["Date"] = f"tomoloop: {settings.title} {news}", formatdate()
    message.set_content(text)
    host, _, number = str(settings.smtp_server).partition(":")
    port, context = int(number or 587), ssl.create_default_context()
    with (
        smtplib.SMTP_SSL(host, port, timeout=TIMEOUT, context=context)
        if port == TLS_FROM_THE_START
        else smtplib.SMTP(host, port, timeout=TIMEOUT)
    ) as server:
        if port != TLS_FROM_THE_START:
            server.starttls(context=context)
        if password := os.environ.get(PASSWORD_VARIABLE):
            server.login(user, password)
        server.send_message(message)
