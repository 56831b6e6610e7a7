"""Matches the ids that people write in split files and tables to the names of a data set's cases."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

Tokens = tuple[str, ...]

CHANNEL = "_0000"  # what nnU-Net appends to the name of an image
_SUFFIX = re.compile(r"(\.seg)?\.(nii|mha|mhd|nrrd|dcm|npz|stl|ply|obj|vtp|vtk|json)(\.gz)?$", re.IGNORECASE)


def cleaned(text: str) -> str:
    """Without the odd spaces and invisible marks that come with pasted text, or a spreadsheet's `.0`."""
    shown = "".join(sign for sign in unicodedata.normalize("NFKC", text) if unicodedata.category(sign) != "Cf")
    return re.sub(r"^(\d+)[.,]0$", r"\1", shown.strip())


def _tokens(text: str) -> Tokens:
    """Words in lower case, and numbers without leading zeros."""
    found = re.findall(r"\d+|[^\W\d_]+", cleaned(text).casefold())
    return tuple(token.lstrip("0") or "0" for token in found)


def spelling_key(text: str) -> str:
    """What all spellings of an id share: `P9`, `p 9` and `P_009` have one key."""
    return "".join(f"<{token}>" if token.isdecimal() else token for token in _tokens(text)) or text


def some(names: Collection[str], most: int = 5) -> str:
    """The first few names, for a message."""
    shown = ", ".join(list(names)[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def _readings(written: str) -> Iterator[str]:
    """The names that an id, a file name or a path may stand for, the most literal first."""
    yield written
    steps = re.split(r"[/\\]", _SUFFIX.sub("", cleaned(written)).rstrip("/\\"))
    for start in range(len(steps)):
        yield "_".join(steps[start:])
        yield "_".join(steps[start:]).removesuffix(CHANNEL)
    while len(steps) > 1 and not re.search(r"\d", steps.pop()):  # In `0010/image.nii.gz` the folder names the case.
        for start in range(len(steps)):
            yield "_".join(steps[start:])


def _holds(whole: Tokens, piece: Tokens) -> bool:
    return any(whole[start : start + len(piece)] == piece for start in range(len(whole)))


def _numbers(tokens: Tokens) -> Tokens:
    return tuple(token for token in tokens if token.isdecimal())


def _words(tokens: Tokens) -> Tokens:
    return tuple(token for token in tokens if not token.isdecimal())


class CaseIds:
    """Looks written ids up among `names`."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(names)
        self.by_key: dict[str, list[str]] = defaultdict(list)
        self.tokens: dict[str, Tokens] = {}
        for name in self.names:
            # Beside `case_0001`, the case `case` is `case_0000`, whose number was taken for nnU-Net's channel.
            full = name + CHANNEL if f"{name}_0001" in self.names else name
            self.tokens[name] = _tokens(full)
            self.by_key[spelling_key(name)].append(name)
        self.by_token: dict[str, list[str]] = defaultdict(list)
        for name, tokens in self.tokens.items():
            for token in set(tokens):
                self.by_token[token].append(name)
        self.wordings = {_words(tokens) for tokens in self.tokens.values()}

    def spelled(self, written: str) -> list[str]:
        """The names that `written` spells, but for letter case, zeros, spaces, folders and a file's suffix.

        More than one means that it is ambiguous.
        """
        for reading in _readings(written):
            for name in (reading, reading + CHANNEL):
                if name in self.names:
                    return [name]
            if found := self.by_key.get(spelling_key(reading)):
                return found
        return []

    def shortened(self, written: str, taken: Collection[str] = ()) -> tuple[list[str], bool]:
        """The names that `written` may be a short or a long form of, and whether it plainly means them.

        `10` plainly means `0010_pre` and `0010_post`, or a lone `case_0010`. `taken` are named elsewhere.
        """
        tokens = _tokens(_SUFFIX.sub("", cleaned(written)).removesuffix(CHANNEL))
        # Every match shares a number with the id, if that has any. Words such as `case` are in all names.
        related = {name: None for token in _numbers(tokens) or tokens for name in self.by_token.get(token, ())}
        if not _numbers(tokens) and any(name in taken for name in related):
            return [], False
        like_a_name = _words(tokens) in self.wordings  # Then it may well be a case that the set lacks.
        sharing = [name for name in related if not (like_a_name and name in taken)]
        if longer := [name for name in sharing if _holds(self.tokens[name], tokens)]:
            return longer, self._begin_alike(longer, tokens)
        if shorter := [name for name in sharing if _holds(tokens, self.tokens[name])]:
            return shorter, len(shorter) == 1
        if _numbers(tokens) and not like_a_name:  # `patient10`, where cases are `case_10`
            return [name for name in sharing if _numbers(self.tokens[name])[-1:] == _numbers(tokens)[-1:]], False
        return [], False

    def _begin_alike(self, names: Sequence[str], tokens: Tokens) -> bool:
        """Whether these names are the same up to where they hold `tokens`."""
        beginnings = {self.tokens[name][: self.tokens[name].index(tokens[0])] for name in names}
        return len(beginnings) == 1
