"""Any text as LaTeX that stands for itself, and that plain pdflatex compiles."""

import re
import unicodedata

from statreg.report.cells import PAGE


def _maths(characters: str, commands: str) -> dict[str, str]:
    pairs = zip(characters, commands.split(), strict=True)
    return {character: f"${command}$" for character, command in pairs}


SYMBOLS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    # After a line break, a bare [ or * would be read as its argument.
    **{char: "{" + char + "}" for char in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    # The default font encoding has other glyphs in these places.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "-": "-{}",  # Two hyphens would merge into a dash.
    # LaTeX reads these from UTF-8 by itself.
    **{char: char for char in "ßæÆœŒøØłŁı¡¿£€¥§©°‰‘’“”…†‡•–—"},
    **_maths(
        "αβγδεϵζηθικλμνξοπρςστυφϕχψω",
        r"""\alpha \beta \gamma \delta \varepsilon \epsilon \zeta \eta \theta \iota \kappa \lambda
        \mu \nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \varphi \phi \chi \psi \omega""",
    ),
    **_maths(
        "ΓΔΘΛΞΠΣΥΦΨΩ", r"\Gamma \Delta \Theta \Lambda \Xi \Pi \Sigma \Upsilon \Phi \Psi \Omega"
    ),
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)),
    **_maths(
        "~−×·±÷≤≥≠≈∞√∑∂∈‖→←′ℓ⁄",
        r"""\sim - \times \cdot \pm \div \leq \geq \neq \approx \infty \surd \Sigma \partial \in \|
        \rightarrow \leftarrow ' \ell /""",
    ),
}
TEXT_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
MATHS_ACCENTS = {"\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}
SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}

# The sign of a number or of its exponent, or a subtraction; not the hyphen of "10-fold".
MINUS = re.compile(r"(?<![\w)\]-])-(?=\.?\d|inf\b)|(?<=\de)-(?=\d)|(?<= )-(?= )")
ACCENTED_CHARACTER = re.compile(".[\u0300-\u036f]*")
# Half a line: a word longer than this may be broken anywhere.
LONGEST_WORD = PAGE // 2


def with_code_points(text: str) -> str:
    """Spell out what has no glyph, as `escape` would, so that its width can be counted."""
    if text.isascii():
        return text
    characters = unicodedata.normalize("NFD", text)
    spelt = (c if _has_glyph(c) or c in TEXT_ACCENTS else f"[U+{ord(c):04X}]" for c in characters)
    return unicodedata.normalize("NFC", "".join(spelt))


def _has_glyph(char: str) -> bool:
    return char in SYMBOLS or char.isascii() or unicodedata.normalize("NFKD", char) != char


def escape(text: str, breakable: bool = False) -> str:
    """Make text stand for itself; if `breakable`, let a line end inside a very long word."""
    text = unicodedata.normalize("NFD", MINUS.sub("−", text))
    escaped, word_length = [], 0
    for base, *accents in ACCENTED_CHARACTER.findall(text):
        word_length = 0 if base == " " else word_length + 1
        if breakable and word_length > LONGEST_WORD:
            escaped.append(r"\allowbreak{}")
        escaped.append(_accented(_character(base), accents))
    return "".join(escaped)


def _character(char: str) -> str:
    if char in SYMBOLS or char.isascii():
        return SYMBOLS.get(char, char)
    if not _has_glyph(char):
        return f"{{[}}U+{ord(char):04X}]"
    plain = unicodedata.normalize("NFKD", char)  # µ is μ, and ² is a raised 2.
    script = SCRIPTS.get(unicodedata.decomposition(char).partition(" ")[0])
    return rf"\{script}{{{escape(plain)}}}" if script else escape(plain)


def _accented(base: str, accents: list[str]) -> str:
    for accent in accents:
        if re.fullmatch(r"\$[^$]+\$", base) and accent in MATHS_ACCENTS:
            base = rf"$\{MATHS_ACCENTS[accent]}{{{base[1:-1]}}}$"
        elif accent in TEXT_ACCENTS and "$" not in base:
            base = rf"\{TEXT_ACCENTS[accent]}{{{base}}}"
        else:
            base += _character(accent)
    return base
