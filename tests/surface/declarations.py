"""The public declarations of a C or C++ header, one a line. It reads the project's own style, not all of C++."""

import re
from dataclasses import dataclass

_NOISE = re.compile(r"\b(CAMSHAFT_API|CAMSHAFT_ENUM_BASE|TENSORRTAPI|inline)\b")
_SCOPE = re.compile(
    r'(?:template <.*?> )?(?:typedef )?(namespace|class|struct|enum(?: class)?|extern "C") ?(\w*)[^()=]*'
)


@dataclass
class Scope:
    kind: str
    name: str
    is_public: bool = True
    places: int = 0  # Its fields, or its virtual functions, so far.


def _tidy(text):
    return " ".join(_NOISE.sub("", text).split()).replace("( ", "(")


def _enumerators(prefix, body):
    value = -1
    for entry in filter(None, map(str.strip, body.split(","))):
        name, _, given = entry.partition(" = ")
        value = int(given) if given else value + 1
        yield f"{prefix}{name} = {value}"


def _member(scope, text):
    """Fields and virtual functions are numbered, since their order is part of the binary interface."""
    is_field = not re.match(r"(static|using) ", text) and ("(" not in text or "(*" in text.partition(")")[0])
    if scope.kind in ("class", "struct") and (is_field or text.startswith("virtual ")):
        scope.places += 1
        return f"[{scope.places}] {text}"
    return text


def declarations(path):
    source = re.sub(r"//.*|/\*.*?\*/", "", path.read_text()).replace("\\\n", "")
    yield from (_tidy(line) for line in re.findall(r"^#define (?:CAMSHAFT_MAX|REGISTER_).*", source, re.MULTILINE))
    tokens = iter(re.split(r"([{};()]|\b(?:public|protected|private):)", re.sub(r"(?m)^#.*", "", source)))
    scopes, text, parentheses = [Scope("file", "")], "", 0

    def skip_braces():
        body, depth = "", 1
        while depth := depth + {"{": 1, "}": -1}.get(token := next(tokens), 0):
            body += token
        return body

    for token in tokens:
        parentheses += {"(": 1, ")": -1}.get(token, 0)
        if parentheses or token not in ("{", "}", ";", "public:", "protected:", "private:"):
            text += token
            continue
        head, text = _tidy(text), ""
        prefix = "".join(f"{scope.name}::" for scope in scopes if scope.name)
        is_public = all(scope.is_public and scope.name != "detail" for scope in scopes)
        opened = _SCOPE.fullmatch(head) if token == "{" else None
        if token.endswith(":"):
            scopes[-1].is_public = token == "public:"
        elif token == "}":
            scopes.pop()
        elif opened and opened[1].startswith("enum"):
            yield from _enumerators(f"{prefix}{opened[2]}::", skip_braces())
        elif opened:
            scopes.append(Scope(opened[1], opened[2], opened[1] != "class"))
        else:
            if token == "{":
                skip_braces()
            if is_public and " " in head and not head.startswith("__extension__"):
                yield f"{prefix} {_member(scopes[-1], head.partition(') : ')[0] + ')' * (') : ' in head))}".strip()
