"""The `doctor` command."""


def doctor() -> int:
    from concurrent.futures import ThreadPoolExecutor

    from tomoloop.cli.doctor.checks import CHECKS, Level, findings_of

    faults = 0
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        for findings in pool.map(findings_of, CHECKS):
            for level, subject, text, cure in findings:
                print(f"{level:6}{subject:10}{text}", flush=True)
                if cure:
                    print(f"{'':16}{cure}")
                faults += level == Level.FAULT
    print(f"{faults or 'No'} fault{'s' * (faults != 1)}.")
    return 1 if faults else 0
