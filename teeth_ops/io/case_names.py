"""What the name of a file or folder says about a dentition: its jaw, its time point, and whose it is."""

import re
from collections.abc import Collection

from teeth_ops.errors import InputError

_PRE = "pre|before|initial|ori|untreated"
#: These mean the untreated state only beside a later one. Alone, `original` may hold anything.
_EARLIER = "orig|original|start|begin|baseline|unaligned|misaligned|malocclusion"
_POST = "post|after|final|end|finish|finished|treated|aligned|target|setup|debond|outcome"
_BETWEEN = "mid|progress|interim|intermediate|during|retention|follow.?up"
_COUNTED = r"(?<!\d)(?:t|tp|time|time.?point|visit)[ _-]?\d(?!\d)"
_UPPER = "upper|maxilla|maxillary"
_LOWER = "lower|mandible|mandibular"
#: Folders that only hold a case's files.
_HOLDERS = re.compile(r"(?i)u|l|teeth|crowns|mesh(es)?|models|scans|segmented|stl|ply|obj")


def _word(pattern: str, suffix: str = "") -> re.Pattern[str]:
    """Matches `pattern` as a word, which also ends where a capital follows, with a `suffix` that adds nothing."""
    capital = "(?<=[a-z])(?=[A-Z])"
    return re.compile(rf"(?:(?<![A-Za-z])|{capital})(?i:({pattern})(?:[ _-]?(?:{suffix}))?)(?:(?![A-Za-z])|{capital})")


_TIME = _word(f"{_PRE}|{_EARLIER}|{_POST}|{_BETWEEN}|{_COUNTED}", "treatment|tx|op|orthodontics?|ortho|scans?")
_JAW = _word(f"{_UPPER}|{_LOWER}", "jaws?|arch")
_JAW_OR_LETTER = _word(f"{_UPPER}|{_LOWER}|[ul](?![0-9])", "jaws?|arch")


def time_point_in(name: str) -> str | None:
    """The word for a time point in a name, in lower case: `pre` for `case7_PreTreatment`, `t1` for `T1`."""
    found = _TIME.findall(name)
    return found[-1].lower() if found else None


def jaw_in(name: str) -> str | None:
    """`upper` or `lower`, if a name such as `U_Ori` or `MandibleScan` says one of them."""
    jaws = {"upper" if re.fullmatch(f"(?i){_UPPER}|u", word) else "lower" for word in _JAW_OR_LETTER.findall(name)}
    return jaws.pop() if len(jaws) == 1 else None


def case_in(name: str, is_file: bool = False) -> str:
    """What is left of a name without its jaw and its time point: `p1` for `p1_upper_T0`, and nothing for `Pre`."""
    rest = (_JAW_OR_LETTER if is_file else _JAW).sub("", _TIME.sub("", name))
    rest = "_".join(re.findall(r"[^\s_-]+", rest)) if rest != name else name
    return "" if _HOLDERS.fullmatch(rest) else rest


def is_untreated(time_point: str) -> bool:
    """Whether this time point is the untreated state even with no other beside it."""
    return bool(re.fullmatch(rf"{_PRE}|\D+0", time_point))


def before_and_after(time_points: Collection[str | None], source: str) -> tuple[str, str]:
    """The earlier and the later of a case's time points, which have to be two and plainly in order."""
    named = sorted(point for point in time_points if point)
    if len(named) == len(time_points) == 2:
        if all(re.fullmatch(_COUNTED, point) for point in named) and named[0][-1] != named[1][-1]:
            earlier, later = sorted(named, key=lambda point: point[-1])
            return earlier, later
        for earlier, later in (named, named[::-1]):
            if (is_untreated(earlier) or re.fullmatch(_EARLIER, earlier)) and re.fullmatch(_POST, later):
                return earlier, later
    found = ", ".join(named + ["teeth with no time point"] * (None in time_points))
    raise InputError(
        f"{source}: expected one time point before treatment and one after it, such as pre and post or T0 and T1, "
        f"found {found}; keep the two that you mean"
    )
