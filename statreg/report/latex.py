"""Reports as LaTeX, with booktabs rules, that plain pdflatex compiles whatever their text."""

import re
import unicodedata
from collections.abc import Sequence

from statreg.report.cells import PAGE, Row, total_width
from statreg.report.table import Table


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
STARRED = re.compile(r"(-?\d[\d.e+-]*)(\*+)")
# Half a line: a word longer than this may be broken anywhere.
LONGEST_WORD = PAGE // 2


def render(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report as tables of the line's width, which a page may break between."""
    # At this size an article's line holds 80 digits, so the text layout carries over.
    lines = [r"\begin{flushleft}\footnotesize\setlength{\tabcolsep}{3pt}"]
    if title:
        title = escape(title, breakable=True)
        lines.append(rf"{{\centering\normalsize\textbf{{{title}}}\par}}\nopagebreak\smallskip")
    parts = []
    for table in tables:
        if table.wide:
            parts.append((_wide(table), r"\midrule" if table.sides else r"\bottomrule"))
        if table.sides:
            parts.append((_panel(table) if table.paired else _grid(table), r"\bottomrule"))
    for position, ((begin, *body, end), rule) in enumerate(parts):
        top = r"\addlinespace[2pt]" if position else r"\toprule"
        lines += [begin, top, *body, rule, end + r"\par"]
    for number, note in enumerate(notes, 1):
        label = rf"\smallskip\hangindent=2em\makebox[2em][l]{{[{number}]}}"
        lines.append(rf"{label}{escape(note, breakable=True)}\par")
    return "\n".join([*lines, r"\end{flushleft}"])


def _stretched(columns: str, lines: list[str]) -> list[str]:
    begin = rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}"
    return [begin, *lines, r"\end{tabular*}"]


def _join(cells: Row) -> str:
    return " & ".join(cells) + r" \\"


def _paragraph(text: str, share: float) -> str:
    return rf"\parbox[t]{{{share}\linewidth}}{{\raggedright {escape(text, breakable=True)}\strut}}"


def _wide(table: Table) -> list[str]:
    rows = [(_paragraph(label, 0.17), _paragraph(value, 0.81)) for label, value in table.wide]
    return _stretched("ll", list(map(_join, rows)))


def _panel(table: Table) -> list[str]:
    # Boxes, not four columns: a long label may share a half with another row's long value.
    def half(label: str, value: str) -> str:
        return rf"\makebox[0.475\linewidth]{{{escape(label)}\hfill {escape(value)}}}"

    return _stretched("ll", [_join([half(*row[:2]), half(*row[2:])]) for row in table.rows])


def _estimate(cell: str, balanced: bool) -> str:
    """Raise a number's stars. As much space before it keeps it above its standard error."""
    starred = STARRED.fullmatch(cell)
    if starred is None:
        return escape(cell)
    stars = f"$^{{{starred[2]}}}$"
    space = rf"\phantom{{{stars}}}" if balanced else ""
    return space + escape(starred[1]) + stars


def _grid(table: Table) -> list[str]:
    width = total_width(table.widths)
    roomy = width + 3 * len(table.widths) <= PAGE

    def escaped(line: Row) -> Row:
        values = (_estimate(cell, roomy) if table.centred else escape(cell) for cell in line[1:])
        return [escape(line[0]), *values]

    body = []
    for is_ruled, name, lines in table.folded(_join, escaped):
        if is_ruled:
            body.append(r"\midrule")
        if name:  # Of no width, so that it runs over the other columns without moving them.
            body.append(rf"\makebox[0pt][l]{{{_paragraph(name, 1)}}} \\")
        body += lines
    columns = "".join(side[0] for side in table.sides)
    if width > PAGE:
        return [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", *body, r"\end{tabular}"]
    return _stretched(columns, body)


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
    plain = unicodedata.normalize("NFKD", char)  # µ is μ, and ² is a raised 2.
    if plain == char:
        return f"{{[}}U+{ord(char):04X}]"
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
