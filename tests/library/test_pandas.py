"""Tables whose columns depend on x, through pandas' own Python and the kernels in which that ends."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import FIRST, SECOND, agrees, assert_right, is_compiled, refused, weighted

T = np.linspace(0.5, 3, 12)
SITES = list("abacabadbacc")
DAYS = pd.date_range("2023-03-01", periods=12)
GAPS = np.where(np.isin(np.arange(12), [3, 4, 9]), np.nan, 0.0)


def curve(x):
    return x[0] * np.sin(3 * x[1] * T) + x[2] * T ** x[3] + x[4] * np.cos(7 * T) * x[5]


def table(x):
    frame = pd.DataFrame({"site": SITES, "half": [1] * 6 + [2] * 6, "t": T})
    frame["y"] = curve(x) - frame.t
    return frame.assign(gappy=lambda d: d.y**2 + GAPS)


def series(x):
    return pd.Series(curve(x), DAYS)


def finite(f):
    def numbers(x):
        found = np.asarray(f(x), float).ravel()
        return found[np.isfinite(found)]

    return numbers


def assigned(x):
    frame = table(x)
    frame.loc[frame.t > 2, "y"] *= x[0]
    frame.at[0, "t"], frame.iloc[1, 2] = x[1], x[2]
    frame["y"] += 1
    return frame[["t", "y"]]


USES = {
    "arithmetic": lambda x: (table(x).y * x[0] / (1 + table(x).t) - 2) ** 2,
    "ufuncs": lambda x: np.exp(table(x)[["t", "y"]]) + np.hypot(series(x), x[0]).sum(),
    "array on the left": lambda x: [x[0] * T - series(x), np.power(T, series(x)), np.negative(series(x))],
    "extension array": lambda x: series(x).array.copy()[::2] * x[0],
    "nullable": lambda x: table(x).gappy.astype("Float64").groupby(SITES).mean().to_numpy(float, na_value=0),
    "alignment": lambda x: series(x) - series(x**2)[::-2],
    "plain series": lambda x: x[0] * pd.Series([1.0, 2, 4]) - pd.Series([1.0, 5, np.nan], [2, 1, 0]) * x[1],
    "from scalars": lambda x: pd.Series([x[0], 2.0, x[1] ** 2]) + pd.Series({0: x[2], 2: x[3]}),
    "from rows": lambda x: pd.DataFrame([[x[0], 1.0], [x[1], x[2]]]) * pd.DataFrame(x[2:].reshape(2, 2)),
    "from records": lambda x: pd.DataFrame([{"a": x[0], "b": "u"}, {"a": x[1] ** 2, "b": "v"}]).a,
    "scalar column": lambda x: table(x).assign(k=x[0]).eval("k * y + t"),
    "statistics": lambda x: [getattr(table(x).gappy, n)() for n in ("sum", "mean", "std", "median", "max")],
    "over columns": lambda x: table(x)[["t", "y", "gappy"]].mean(axis=1) + table(x)[["t", "y"]].var().sum(),
    "quantile": lambda x: [series(x).quantile(0.3), series(x).prod()],
    "accumulating": lambda x: series(x).cumsum() + table(x).gappy.cumprod().to_numpy(),
    "diff": lambda x: [series(x).diff(), series(x).diff(-2), series(x).pct_change(), series(x).shift(2)],
    "diff of a frame": lambda x: table(x)[["t", "y"]].diff() + table(x)[["y", "t"]].diff(axis=1),
    "filling": lambda x: [table(x).gappy.fillna(x[0]), table(x).gappy.ffill(), table(x).gappy.bfill(limit=1)],
    "interpolate": lambda x: table(x).gappy.interpolate(),
    "dropna": lambda x: table(x).dropna().y,
    "choosing": lambda x: series(x).clip(0.5, 1.5) + series(x).where(series(x) > 1, x[0]).abs(),
    "filter and sort": lambda x: table(x).query("t > 1").sort_values("y").y.head(4),
    "mask of x": lambda x: (lambda d: d[d.y > -0.5].y.sum())(table(x)),
    "assigning": assigned,
    "reindex": lambda x: series(x).reindex(pd.date_range("2023-03-10", periods=5), fill_value=x[0]),
    "merge": lambda x: table(x).merge(pd.DataFrame({"site": list("abc"), "k": x[:3]}), "left").eval("k * y"),
    "lookup": lambda x: table(x).site.map(pd.Series(x[:4], list("abcd"))),
    "lookup in a dict": lambda x: table(x).site.map({"a": x[0], "b": x[1], "c": x[2]}),
    "concat": lambda x: pd.concat([table(x), table(x**2)]).y.sum() * pd.concat([series(x)] * 2, axis=1),
    "apply": lambda x: (
        series(x).apply(lambda v: v**2 if v > 1 else 1.0) + pd.Series(T, DAYS).map(x[0].__mul__)
    ),
    "apply to rows": lambda x: table(x)[["t", "y"]].apply(lambda row: row.y / row["t"], axis=1),
    "bins": lambda x: (lambda d: d.groupby(pd.cut(d.y, [-99, 1.2, 99]), observed=True).t.sum().iloc[0] * x)(
        table(x)
    ),
    "rows": lambda x: [row.y * row.t for row in table(x).itertuples()],
    "mixed rows": lambda x: [row["y"] * row["t"] for _, row in table(x).iterrows()],
    "dot": lambda x: table(x)[["t", "y"]].T @ table(x).y,
    "corr": lambda x: table(x)[["t", "y"]].corr() + table(x)[["t", "y"]].cov(),
    "corr with gaps": lambda x: table(x)[["y", "gappy"]].corr() + table(x)[["y", "gappy"]].cov(),
    "pivot": lambda x: table(x).pivot_table("y", "site", "half"),
    "melt": lambda x: table(x).melt("site", ["y", "gappy"]).value,
    "resample": lambda x: series(x).resample("5D").mean(),
    "two keys": lambda x: table(x).groupby(["site", "half"]).y.sum().unstack(),
    "transform": lambda x: table(x).y - table(x).groupby("site").y.transform("mean"),
    "agg": lambda x: table(x).groupby("half").agg({"y": ["min", "std"], "gappy": "sum"}),
    "apply to groups": lambda x: table(x).groupby("site").y.apply(lambda g: np.sum(g**2)),
    "loop over groups": lambda x: [g.y.iloc[-1] * len(g) for _, g in table(x).groupby("site")],
    "shift in groups": lambda x: table(x).groupby("site").y.diff(),
    "too few": lambda x: table(x).groupby("site").gappy.sum(min_count=2),
    "expanding": lambda x: [table(x).gappy.expanding(2).mean(), series(x).expanding().max()],
    "window in time": lambda x: series(x).rolling("3D").sum(),
    "ewm": lambda x: [
        series(x).ewm(span=3).mean(),
        series(x).diff().ewm(2, adjust=False, min_periods=3).mean(),
    ],
}
for name in "sum prod mean min max median var std sem skew first last cumsum cumprod cummin cummax".split():  # noqa: SIM905
    USES[f"groupby {name}"] = lambda x, name=name: getattr(table(x).groupby("site")[["y", "gappy"]], name)()
for name in "sum mean min max median var std skew kurt".split():  # noqa: SIM905
    USES[f"rolling {name}"] = lambda x, name=name: getattr(table(x)[["y", "gappy"]].rolling(5, 2), name)()


@pytest.mark.parametrize("name", USES)
def test_use(name):
    agrees(finite(USES[name]), rtol=1e-6)


def test_on_every_backend(backend):
    agrees(finite(lambda x: table(x).groupby("site")[["y", "gappy"]].mean().rolling(2).sum()), backend)


def test_one_recording_serves_every_point():
    calls = []

    def f(x):
        calls.append(1)
        return table(x).groupby("site").gappy.mean().sum() + series(x).diff().rolling(3).std().sum()

    prep = di.prepare(f, FIRST)
    assert len(calls) == 2
    prep.gradient(SECOND)
    assert len(calls) == 2


def test_a_gap_that_x_makes():
    def f(x):
        with np.errstate(invalid="ignore"):
            frame = table(x).assign(y=np.where(curve(x) > 1.5, np.nan, curve(x)))
        return frame.groupby("half").y.mean().sum() + frame.y.rolling(3, 1).sum().sum()

    agrees(f)


def test_a_captured_table_takes_a_column_and_holds_plain_numbers_afterwards():
    frame = pd.DataFrame({"site": SITES, "t": T})

    def f(x):
        frame["y"] = curve(x)
        return frame.groupby("site").y.mean().to_numpy()

    prep = di.prepare(weighted(f), FIRST)
    assert type(frame["y"].to_numpy()) is np.ndarray
    assert_allclose(frame["y"], curve(FIRST))
    assert_right(prep.value_and_gradient, weighted(f), SECOND)


def test_columns_from_args_stay_inputs():
    def f(x, y):
        return pd.Series(x[0] * y).groupby(SITES).mean().sum() + pd.Series(y).rolling(2).sum().max() * x[1]

    prep = di.prepare(f, FIRST, T)
    assert_right(prep.value_and_gradient, f, SECOND, T**2)


def test_a_kernel_without_a_definition_is_refused():
    def f(x):
        return series(x).ewm(span=3).var().sum()  # here

    refused(f, "pandas", "differentiate_with")
    agrees(di.differentiate_with(f, "finite"), rtol=1e-4)


def test_assigning_into_a_frame_is_compiled():
    assert is_compiled(finite(USES["assigning"]))
