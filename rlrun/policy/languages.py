"""A policy as one source file that needs only its language's standard library."""

import re
from importlib.resources import files

import jinja2
import numpy as np

from rlrun.errors import UserError
from rlrun.networks.network import Network
from rlrun.policy.operations import RETURNED, describe
from rlrun.policy.source.arguments import MODES
from rlrun.policy.source.syntax import Syntax, camel_case


def source_of(network: Network, suffix: str, file_stem: str, duties: dict[str, str]) -> tuple[str, list[str]]:
    """Gives the source in the language of `suffix`, and the signatures to call it by."""
    description = describe(network)
    if not all(np.isfinite(values).all() for values in description.constants.values()):
        raise UserError("these weights are not finite, so they make no policy; export those of an earlier step")
    signatures: list[str] = []

    def shown(signature: str, owner: str = "") -> str:
        """A template passes the signatures through this that the command is to print."""
        signatures.append(owner + signature)
        return signature

    template = files("rlrun.policy.source").joinpath(f"policy{suffix}.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"camel": camel_case, "pascal": lambda name: camel_case(f"_{name}"), "shown": shown}
    source = environment.from_string(template).render(
        **description._asdict(),
        **MODES,
        Syntax=Syntax,
        returned=RETURNED,
        class_name=_class_name(file_stem, template),
        prefix=_prefix(file_stem),
        duties=duties,
        takes_ids=bool(network.task.id_bits),
        needs_mask=network.task.needs_mask(),
    )
    return source, signatures


def _class_name(file_stem: str, template: str) -> str:
    """Gives the stem in Pascal case, which is never a keyword, and with a prefix if the class uses that name."""
    name = "".join(word[0].upper() + word[1:] for word in _words(file_stem))
    is_taken = re.search(rf"\b{name}\b", template) or re.fullmatch("(Observation|State|Action)Width|ScoreCount", name)
    return name if name[:1].isalpha() and not is_taken else f"Policy{name}"


def _prefix(file_stem: str) -> str:
    """Gives the stem as the start of an identifier."""
    words = _words(file_stem)
    return "_".join(words if words and words[0][0].isalpha() else ["policy", *words])


def _words(file_stem: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", file_stem)
