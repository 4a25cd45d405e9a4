"""All that a saved formula may call. These lists may grow, but must never shrink."""

from __future__ import annotations

import builtins
import math
import operator
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import ContrastsRegistry
from scipy import special

from statreg.formula.contrasts import Contr, Maker, RecurrencePolyContrasts
from statreg.formula.functions import BUILT_IN, ROW_WISE

_METHODS_OF_NUMBERS = """
    abs add sub mul div truediv floordiv mod pow round clip between eq ne lt le gt ge
    astype fillna isin isna isnull notna notnull map mask where replace combine_first
    to_numpy values shift diff pct_change rank cumsum cumprod cummin cummax ffill bfill
    rolling expanding ewm groupby cumcount mean median sum min max std var cat codes
"""
_METHODS_OF_TEXT = """
    str lower upper casefold title capitalize strip lstrip rstrip removeprefix removesuffix len
    count contains startswith endswith match fullmatch find extract split rsplit get slice
    isalpha isalnum isdigit isnumeric islower isupper isspace istitle
"""
_METHODS_OF_TIMES = """
    dt year quarter month week day hour minute second microsecond date time weekday dayofweek
    day_of_week dayofyear day_of_year days_in_month daysinmonth day_name month_name isocalendar
    is_month_start is_month_end is_quarter_start is_quarter_end is_year_start is_year_end
    is_leap_year days seconds total_seconds floor ceil normalize strftime to_period tz_convert
    tz_localize
"""
# Methods and attributes of a column. Not `agg`, `transform` or `pipe`: given a text such as
# "to_csv", pandas calls the method of that name.
METHODS = frozenset((_METHODS_OF_NUMBERS + _METHODS_OF_TEXT + _METHODS_OF_TIMES).split())

# Keywords that make a harmless function write into its input.
WRITING_KEYWORDS = frozenset(["out", "inplace"])

_NUMPY = """
    where select clip round around interp digitize searchsorted isin isclose nan_to_num sinc
    polyval column_stack asarray array cumsum cumprod float32 float64 int32 int64
"""
# Each under its own name and not an alias, which only some versions have.
_NUMPY_UFUNCS = " ".join(n for n, f in vars(np).items() if type(f) is np.ufunc and f.__name__ == n)
# The ufuncs of `scipy.special`, by their number of inputs. They are written out because a release
# of SciPy may wrap one in a plain function, and files that name it must still open.
_SPECIAL = {
    1: """
        airy airye bei beip ber berp cbrt cosdg cosm1 cotdg dawsn ellipe ellipk ellipkm1 entr erf
        erfc erfcinv erfcx erfi erfinv exp1 exp10 exp2 expi expit expm1 exprel fresnel gamma gammaln
        gammasgn i0 i0e i1 i1e it2i0k0 it2j0y0 it2struve0 itairy iti0k0 itj0y0 itmodstruve0
        itstruve0 j0 j1 k0 k0e k1 k1e kei keip kelvin ker kerp kolmogi kolmogorov log1p log_expit
        log_ndtr loggamma logit modfresnelm modfresnelp ndtr ndtri ndtri_exp psi rgamma round shichi
        sici sindg spence tandg wofz wrightomega y0 y1 zetac
    """,
    2: """
        agm beta betaln binom boxcox boxcox1p chdtr chdtrc chdtri chdtriv ellipeinc ellipj ellipkinc
        elliprc eval_chebyc eval_chebys eval_chebyt eval_chebyu eval_hermite eval_hermitenorm
        eval_laguerre eval_legendre eval_sh_chebyt eval_sh_chebyu eval_sh_legendre expn gammainc
        gammaincc gammainccinv gammaincinv hankel1 hankel1e hankel2 hankel2e huber hyp0f1 inv_boxcox
        inv_boxcox1p iv ive jv jve kl_div kn kv kve mathieu_a mathieu_b modstruve owens_t pbdv pbvv
        pbwa pdtr pdtrc pdtri pdtrik poch powm1 pseudo_huber rel_entr smirnov smirnovi stdtr
        stdtridf stdtrit struve tklmbda xlog1py xlogy yn yv yve
    """,
    3: """
        bdtr bdtrc bdtri bdtrik bdtrin besselpoly betainc betaincc betainccinv betaincinv btdtr
        btdtri btdtria btdtrib chndtr chndtridf chndtrinc chndtrix elliprd elliprf elliprg
        eval_gegenbauer eval_genlaguerre fdtr fdtrc fdtri fdtridfd gdtr gdtrc gdtria gdtrib gdtrix
        hyp1f1 hyperu log_wright_bessel lpmv mathieu_cem mathieu_modcem1 mathieu_modcem2
        mathieu_modsem1 mathieu_modsem2 mathieu_sem nbdtr nbdtrc nbdtri nbdtrik nbdtrin nctdtr
        nctdtridf nctdtrinc nctdtrit nrdtrimn nrdtrisd obl_cv pro_cv radian voigt_profile
        wright_bessel
    """,
    4: """
        elliprj eval_jacobi eval_sh_jacobi hyp2f1 ncfdtr ncfdtri ncfdtridfd ncfdtridfn ncfdtrinc
        obl_ang1 obl_rad1 obl_rad2 pro_ang1 pro_rad1 pro_rad2 sph_harm
    """,
    5: "obl_ang1_cv obl_rad1_cv obl_rad2_cv pro_ang1_cv pro_rad1_cv pro_rad2_cv",
}
_PANDAS = "cut qcut isna notna isnull notnull to_datetime to_timedelta to_numeric"


def _named(prefix: str, module: Any, names: str) -> dict[str, Any]:
    """Those of the functions that the installed version of the module has."""
    return {f"{prefix}.{n}": getattr(module, n) for n in names.split() if hasattr(module, n)}


# The functions that a file can name. A name is looked up here, and never imported.
FUNCTIONS: dict[str, Any] = {
    **_named("numpy", np, _NUMPY_UFUNCS),
    **_named("numpy", np, _NUMPY),
    **_named("scipy.special", special, " ".join(_SPECIAL.values())),
    **_named("pandas", pd, _PANDAS),
    **_named("math", math, "sqrt exp log log2 log10 log1p sin cos tan floor ceil"),
    **_named("builtins", builtins, "abs bool float int len round str"),
    **_named("contr", ContrastsRegistry, "treatment SAS sum helmert diff"),
    "contr.poly": RecurrencePolyContrasts,
    **_named("statreg.contr", Contr, "treatment SAS sum helmert diff poly"),
    **{f"statreg.{name}": BUILT_IN[name] for name in [*ROW_WISE, "Treatment", "Poly"]},
}


def function_name(function: Any) -> str | None:
    """A function's name in `FUNCTIONS`, if it is there."""
    same = operator.eq if isinstance(function, Maker) else operator.is_  # a pickle makes new ones
    return next((name for name, known in FUNCTIONS.items() if same(function, known)), None)


def ufunc_inputs(function: Any) -> int | None:
    """How many inputs a ufunc has, even a wrapped one. It writes into any further arguments."""
    if isinstance(function, np.ufunc):
        return function.nin
    module, _, name = (function_name(function) or "").rpartition(".")
    counts = (count for count, names in _SPECIAL.items() if name in names.split())
    return next(counts) if module == "scipy.special" else None
