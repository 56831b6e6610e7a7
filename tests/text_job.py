"""A job that only writes text, for testing what becomes of its output folder."""

from teeth_ops.runtime import processes
from teeth_ops.runtime.outputs import Output


def fill(folder, text, count=2, kind="fill", before=lambda number: None, **options):
    """Write `count` cases and a summary, and return the numbers of the cases that had to be written."""
    names = [f"{number:04}" for number in range(count)]
    written = []
    with Output(folder, kind, [*names, "summary.txt"], job={"text": text}, **options) as output:
        for number in processes.share(range(count)):
            if not output.has(names[number]):
                before(number)
                with output.writing(names[number]) as draft:
                    (draft / names[number] / "pre").mkdir(parents=True)
                    (draft / names[number] / "pre" / "11.ply").write_text(f"{text} {number}")
                    (draft / names[number] / "case.json").write_text(text)
                written.append(number)
        if output.last_to_finish():
            with output.writing("summary.txt") as draft:
                (draft / "summary.txt").write_bytes(
                    b"".join((output.path(name) / "case.json").read_bytes() for name in names)
                )
    return written
