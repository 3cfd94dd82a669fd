"""The options that a workspace file holds for all its branches, and who has vouched for them.

The file can come from a stranger, and options can open the host to commands. So they carry the
signature of each user who has saved or trusted them, and nobody else runs anything under them.
"""

import json
import shlex

from msgspec import Struct
from msgspec.structs import replace

from .._common import trust
from .._common.errors import BackendError, damaged
from .._exec.limits import default_memory, default_processes
from .options import KINDS, Option, Options

_MOST_SIGNATURES = 16


class Saved(Struct, frozen=True):
    path: str
    options: Options
    signatures: tuple[str, ...] = ()

    @classmethod
    def decode(cls, path: str, text: str | None) -> "Saved":
        if text is None:
            return cls(path, Options())
        try:
            stored = json.loads(text)
            options = Options(Option(str(name), str(value)) for name, value in stored["options"])
            signatures = tuple(bytes.fromhex(each).hex() for each in stored["signatures"])
            if options.kind not in KINDS:
                raise ValueError
        except (ValueError, TypeError, KeyError):
            raise damaged("its settings cannot be read; `computer config --unset all`") from None
        return cls(path, options, signatures)

    def encode(self) -> str:
        return json.dumps({"options": list(self.options), "signatures": self.signatures})

    @property
    def is_trusted(self) -> bool:
        return not self.grants() or any(
            trust.is_signed(text, bytes.fromhex(each))
            for text in self._signed_texts()
            for each in self.signatures
        )

    def grants(self) -> list[Option]:
        """Those that reach the host. A limit does if it lets commands take more than by default."""
        loosened = []
        try:
            limits = Options(each for each in self.options if each.setting.harmless).spec().limits
        except ValueError:
            return list(self.options)
        for name, usual in ("memory", default_memory()), ("processes", default_processes()):
            if (getattr(limits, name) or usual + 1) > usual:
                loosened.append(name)
        return [each for each in self.options if not each.setting.harmless or each.name in loosened]

    def signed(self) -> "Saved":
        if not self.grants():
            return self
        ours = [trust.sign(text).hex() for text in self._signed_texts()]
        signatures = tuple(dict.fromkeys([*ours, *self.signatures]))
        return replace(self, signatures=signatures[:_MOST_SIGNATURES])

    def require_trust(self) -> None:
        if not self.is_trusted:
            raise BackendError(
                "this workspace has settings that reach this machine, and you have not saved or "
                f"trusted them for this file: {' '.join(map(shown, self.grants()))}\n"
                "Fix: read them with `computer config`, and accept them with `computer config "
                f"--trust` or drop them with `--unset`. If you did save them, give this call the "
                f"same $XDG_STATE_HOME: it looked for your key in {trust.state_folder()}"
            )

    def under(self, given: Options) -> Options:
        """A call's options over these. Raises BackendError if these cannot be used here."""
        self.require_trust()
        merged = given.over(self.options)
        for option in merged:
            if absence := option.absence():
                unset = shlex.quote(f"{option.name.replace('_', '-')}={option.value}")
                raise BackendError(
                    f"the saved setting {option} cannot be used: {absence}.\n"
                    f"Fix: provide that, or run `computer config --unset {unset}`"
                )
        return merged

    def _signed_texts(self) -> list[bytes]:
        places = trust.places(self.path)
        return [json.dumps(["settings", each, list(self.options)]).encode() for each in places]


def shown(option: Option) -> str:
    """For messages, which may end up in a log. A variable's value may be private."""
    return f"--env={option.subject[1]}" if option.name == "env" else str(option)
