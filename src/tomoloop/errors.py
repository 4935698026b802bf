"""The errors that users can act on."""


class TomoloopError(Exception):
    """A problem with an input or a setting. The message names the file, the cause and the cure."""


# What every interface shows as one message, without a traceback. Anything else is a bug.
USER_ERRORS = (TomoloopError, OSError)


def missing_extra(what: object, extra: str) -> TomoloopError:
    return TomoloopError(f'{what} needs the "{extra}" extra. Install tomoloop with it.')
