"""Functions with branches and loops as scientists write them. x has six entries between -2 and 2."""

import bisect
import contextlib
import heapq
import itertools
import math
from collections import deque, namedtuple
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import stats

import diffiface as di
from agreement import collector

#: One recording serves every point for the first kind. The second may need guards, and must be right.
ONCE, once = collector()
RIGHT, right = collector()

DATA = np.random.default_rng(0).normal(size=50)
ROWS = np.random.default_rng(1).normal(size=(50, 3))
GROUPS = np.random.default_rng(2).integers(0, 6, 50)
GRID = np.linspace(-3, 3, 13)
KINDS = [["dose", "sample", "none"][k % 3] for k in GROUPS]
NOTES = ["late", None, "early", None, "lost"] * 10
TABLE = pd.DataFrame({"a": DATA, "kind": KINDS})
State = namedtuple("State", "position speed")


@dataclass(eq=False)
class Point:
    level: float


POINTS = [Point(a) for a in DATA.tolist()]


@dataclass
class Store:
    level: float = 0.5
    spills: int = 0
    history: list = field(default_factory=list)

    def fill(self, amount, capacity):
        self.level += amount
        if self.level > capacity:
            self.level, self.spills = capacity, self.spills + 1
        elif self.level < 0:
            self.level = 0
        self.history.append(self.level)


class Slotted:
    __slots__ = ("heat", "is_on")

    def __init__(self):
        self.heat, self.is_on = 0.0, False


# Branches


@once
def every_form_of_condition(x):
    a, b, c = x[:3]
    first = a * b if -1 < a <= 1 < 2 + b else c
    second = (max(a, 0) and b) or c**2
    third = 2.0 if not (a > b or b > c) else a
    return first + second + third * (not c > 0) + bool(a > 0.3) * b + max(a, b, 0.1) * min([c, 1, x[3]])


@once
def an_arm_that_would_fail(x):
    total, a = 0.0, float(x[0])
    if a > 0:
        total += math.log(a) + a**0.5 + math.acos(1 / (1 + a))
    if x[1] > 1:
        total += math.acosh(x[1]) + np.log(x[1] - 1)
    k = int(4 * x[2])
    if 0 <= k < 3:
        total += x[k + 3] + [1.0, 2.0, 4.0][k] * x[0]
    if k != 0:
        total += 1 / k + 7 // k + 7 % k
    return total


@once
def a_factorisation_that_would_fail(x):
    matrix = np.array([[x[0], 0.3], [0.3, 1.0]])
    if x[0] > 0.1:
        return np.linalg.cholesky(matrix)[1, 1] * x[1]
    return x[2]


@once
def returns_at_any_depth(x):
    def prior(p):
        for entry in p:
            if entry < -1.8:
                return -50.0
        return -0.5 * p @ p

    if (belief := prior(x)) < -40:
        return belief + x[0]
    with np.errstate(over="ignore"):
        if x[1] > 1:
            return belief * x[1]
    return belief + np.sum(np.cos(x))


@once
def arms_that_store_into_arrays(x):
    a, counts, seen = np.zeros(4), np.zeros(2, int), np.zeros(2, bool)
    for k in range(4):
        if x[k] > 0:
            a[k] = x[k] ** 2
            counts[k % 2] += 1
        else:
            a[1:] -= x[k]
            seen[k % 2] = True
    return a @ DATA[:4] * (1 + counts[0]) + np.where(seen, x[4:], 0).sum()


@once
def arms_that_rebind_arrays_and_tuples(x):
    u, state = x[:3] * 1, State(x[3], 0.0)
    if np.linalg.norm(u) > 2:
        u = u / np.linalg.norm(u)
        state = State(state.position * 2, x[4])
    u += 1
    return u @ u + state.position * state.speed


@once
def shared_variables(x):
    total = 0.0

    def add(a):
        nonlocal total
        if a > 0:
            total += a * a

    for a in x:
        add(a)
    for a in DATA:
        add(a * x[0])
    return total


@once
def flags_from_functions(x):
    if math.isnan(x[0]) or np.allclose(x[:2], x[2:4], atol=1.0) or math.isclose(x[4], x[5], abs_tol=0.5):
        return x[0] * x[1]
    return x[2] * any(a > 1.5 for a in x) + x[3] * all(x > -1.5) + x[4] * (int(x[5]) in (0, 1))


@once
def a_choice_by_key(x):
    return max(x, key=abs) * min(zip(x[:3], x[3:]), key=lambda pair: pair[0])[1]


# Loops


@once
def state_in_objects(x):
    store, room = Store(), Slotted()
    for rain in DATA:
        store.fill(rain * x[0], 1 + x[1] ** 2)
        if room.heat > 1:
            room.is_on = False
        elif room.heat < -0.5:
            room.is_on = True
        room.heat += 0.3 * x[2] ** 2 if room.is_on else -0.2 + 0.1 * x[3] * rain
    return np.mean(store.history) + 0.1 * store.spills + room.heat


@once
def all_that_a_loop_goes_through(x):
    total = 0.0
    for k, (a, row) in enumerate(zip(DATA, ROWS, strict=True), 1):
        total = 0.9 * total + np.sin(a * x[0] + row @ x[:3]) / k
    for k in reversed(range(3, 99, 2)):
        total = 0.9 * total + DATA[k // 2] * x[k % 6]
    for a, b in itertools.pairwise(DATA.tolist()):
        total += abs(a * x[1] - b) / 9
    for i, j in itertools.product(range(6), repeat=2):
        total += x[i] * x[j] if i < j else 0
    for i, j in np.ndindex(6, 7):
        total += np.sin(x[i] * j) / 9
    for a, (b, c, _) in [(a, tuple(row)) for a, row in zip(DATA, ROWS)]:
        total += max(a * x[2], b) * c / 9
    return total


@once
def records_in_a_list(x):
    records = [{"dose": a, "group": int(k)} for a, k in zip(DATA.tolist(), GROUPS.tolist())]
    return sum(max(record["dose"] * x[record["group"]], 0.0) ** 2 for record in records)


@once
def series_in_a_dict(x):
    series, total = {f"subject {k}": np.roll(DATA, k) for k in range(40)}, 0.0
    for readings in series.values():
        level = 0.0
        for a in readings:
            level = 0.5 * level + max(a * x[0], x[1])
        total += level**2
    for name, readings in series.items():  # which is unrolled around loops that are not
        level = len(name) * x[2]
        for a in readings:
            level = np.tanh(level + a * x[3]) / 2
        while level < 1:
            level += 0.3 + x[4] ** 2
        total += level
    return total


@once
def a_buffer_that_is_read_back(x):
    y = np.zeros(50)
    y[:3] = x[:3]
    for t in range(3, 50):
        y[t] = np.tanh(x[3] * y[t - 1] - 0.3 * y[t - 2] + 0.1 * np.sum(y[t - 3 : t])) / 2 + DATA[t]
        if y[t] < 0:
            y[t] *= 0.5
    return y @ DATA


@once
def a_history_of_fields(x):
    u = np.zeros((40, 12))
    u[0, :6] = x
    for t in range(39):
        for i in range(1, 11):
            slope = u[t, i] - u[t, i - 1] if x[0] > 0 else u[t, i + 1] - u[t, i]
            u[t + 1][i] = u[t, i] - 0.2 * x[0] * slope
    return np.sum(u**2)


@once
def a_stencil_with_swapped_buffers(x):
    u, v = np.tile(x, 7), np.zeros(42)
    for _ in range(33):
        for i in range(1, 41):
            v[i] = u[i] + 0.2 * (u[i - 1] - 2 * u[i] + u[(i + 1) % 42]) + 0.01 * min(u[i], 0.3)
        u, v = v, u
    return u @ DATA[:42]


@once
def lists_that_grow_and_are_read_back(x):
    ys, pairs, vectors = [x[0], 0.0], [], [x[:2]]
    for t in range(1, 45):
        ys.append(np.tanh(x[1] * ys[t] - 0.2 * ys[-2]) / 2 + DATA[len(ys)])
        pairs.append((ys[-1], t * 0.1))
        vectors.append(np.sin(vectors[-1] + ys[-1]) / 2)
    return sum(ys) + sum(a * b for a, b in pairs) + np.sum(np.array(vectors) ** 2)


@once
def a_list_of_fixed_length(x):
    ys = [0] * 50
    for t in range(1, 50):
        ys[t] = 0.5 * ys[t - 1] + (x[0] * DATA[t] if DATA[t] > x[1] else 0)
    return np.array(ys) @ DATA


@once
def a_delay_line(x):
    line, total = deque([0.0] * 4, maxlen=4), 0.0
    for a in DATA:
        line.append(np.sin(a * x[0]) + 0.3 * x[1] * line[0])
        total += max(line[1], 0)
    return total


@once
def nested_comprehensions(x):
    kernel = np.array([[np.exp(-abs(a * x[0] - b * x[1])) for b in DATA] for a in DATA[:40]])
    kept = [a * x[2] for a in DATA]
    filtered = np.mean([a * x[3] for a in DATA if a > x[4] / 2]) + len([a for a in kept if a > 0.5])
    return np.sum(kernel) / 50 + filtered + min(a * x[5] for a in DATA if a > x[0] / 2)


@once
def a_histogram_and_a_table(x):
    bins, total = np.zeros(40), 0.0
    for a in DATA:
        position = 20 + 3 * (a + x[0])
        j = int(position)
        bins[j] += (1 - (position - j)) * x[1]
        bins[j + 1] += (position - j) * x[1]
        total += ROWS[j, 1] * x[2] + ROWS[j] @ x[3:]
    return bins @ bins + total


@once
def assembly_by_elements(x):
    load, nodes = np.zeros(51), np.c_[:50, 1:51]
    for element, weight in zip(nodes, DATA):
        load[element] += np.array([1.0, 2.0]) * max(weight * x[0], 0.1)
        np.add.at(load, element[::-1], 0.1 * np.tanh(load[element]))
    return load @ load


@once
def triangular_loops(x):
    forces, points = np.zeros(34), DATA[:34] * x[0] + np.arange(34) * 0.2
    for i in range(34):
        for j in range(i):
            gap = points[i] - points[j]
            if abs(gap) > 1:
                continue
            forces[i] += x[1] * gap**3
            forces[j] -= x[1] * gap**3
    return forces @ DATA[:34]


@once
def a_length_that_x_decides(x):
    term, total, n = 1.0, 0.0, 0
    while abs(term) > 1e-15:
        total += term
        n += 1
        term *= 4 * x[0] / n
    for k in range(2, int(30 + 10 * x[1])):
        total += x[2] / k
    return total


@once
def a_search_inside_a_loop(x):
    total = 0.0
    for a in DATA:
        low, high = 0, 12
        while high - low > 1:
            middle = (low + high) // 2
            if GRID[middle] > a * x[0]:
                high = middle
            else:
                low = middle
        total += DATA[low] * (a * x[0] - GRID[low])
    return total


@once
def a_clock_that_is_plain(x):
    t, u, steps = 0.0, x[0], 0
    while t < 5:
        u += 0.1 * (np.sin(t) - u) * (1 if u > x[1] else 0.5)
        t, steps = t + 0.1, steps + 1
    return u * len(range(steps))


@once
def exits_of_nested_loops(x):
    level = 0.0
    for i in range(40):
        for j in itertools.count():
            level += 0.01 + 0.02 * x[0] ** 2
            if j > 3 + x[1]:
                break
            if level > 6:
                return level * x[2] + i
        if level < 1:
            continue
        level += 0.01 * x[3]
    else:
        level *= 2
    return level


@once
def a_log_that_is_never_read(x):
    events, path, height = [], [], 1 + x[0] ** 2
    while height > 0:
        height -= 0.03 + 0.01 * x[1] ** 2
        path.append(height)
        if height < 0.5:
            events.append(("low", height))
    return height


@once
def the_end_of_a_path_of_any_length(x):
    heights = [1 + x[0] ** 2]
    while heights[-1] > 0:
        heights.append(heights[-1] - 0.03 - 0.01 * x[1] ** 2)
    return len(heights) * x[2] + heights[-2] / (heights[-2] - heights[-1])


@once
def snapshots_at_fixed_times(x):
    u, snapshots = x * 1, []
    for t in range(100):
        u = np.tanh(u + 0.1 * u[::-1])
        if t % 25 == 0:
            snapshots.append(u)
    return np.sum(np.array(snapshots) ** 2)


@once
def a_first_iteration_that_differs(x):
    previous, state, total = None, 0, 0
    for row in ROWS:
        state = 0.5 * state + row * x[:3]
        if previous is not None and state[0] > previous[0]:
            total += state @ previous
        previous = state
    return total


@once
def doses_in_a_dict(x):
    doses, level = {5: x[0], 17: 2.0, 30: x[1]}, 0.0
    for day in range(50):
        if day in doses:
            level += doses[day]
        level = 0.9 * level + doses.get(day - 1, 0) - 0.1 * max(level, 0.5)
    return level


@once
def a_library_inside_a_loop(x):
    total = 0.0
    for a in DATA:
        if a > x[0]:
            total += stats.norm.logpdf(a, x[1], 1 + x[2] ** 2)
    return total + x[0]


cube = di.custom_rule(lambda a: a**3, vjp=lambda inputs, y, w: (3 * inputs[0] ** 2 * w,))
shifted = di.custom_rule(lambda a, k: a + DATA[k], vjp=lambda inputs, y, w: (w, None))


@once
def a_step_with_its_own_rule(x):
    u = x[0]
    for a in DATA:
        u = cube(np.tanh(u + a)) + (x[1] if di.stop_gradient(u) > 0 else x[2])
    return u


@right
def steps_that_use_the_counter(x):
    u = x[0]
    for k in range(35):
        u = di.custom_rule(lambda a: a * DATA[k], jvp=lambda inputs, y, v: v[0] * DATA[k])(u) / 2 + x[1]  # noqa: B023
    for k in range(35):
        u = shifted(u, k) / 2 + x[2]
    return u


@once
def labels_in_the_data(x):
    total, rates = 0.0, {"dose": x[0], "sample": x[1] ** 2, "none": 0.5}
    for (kind, note), a, unit in zip(zip(KINDS, NOTES), DATA, np.array(KINDS[::-1])):
        if kind == "dose" and note is not None and note.startswith("l"):
            total += a * x[2]
        elif kind in ("sample", "other") or kind == unit:
            total = 0.9 * total + rates[kind] * len(unit) * (a > x[3])
    return total + sum(x[4] if a == "AB"[k % 2] else x[5] for k, a in enumerate("ABBA" * 9))


@once
def a_table_by_rows_and_by_positions(x):
    total = 0.0
    for row in TABLE.itertuples():
        total += max(row.a * x[0], 0.1) * (2 if row.kind == "dose" else 1)
    for k, a in enumerate(TABLE["a"]):
        if k and a > x[1]:
            total += x[2] * TABLE["a"].iloc[k - 1] + x[3] * TABLE.loc[k, "a"] ** 2
    return total


@once
def maps_pairs_and_searches(x):
    def share(a):
        return DATA[bisect.bisect(GRID.tolist(), a * x[0])] * a * x[1]

    gaps = 0.0
    for a, b in itertools.combinations(DATA[:12] * x[2], 2):
        gaps += min(abs(a - b), 1)
    return sum(map(share, DATA)) + gaps


@once
def records_that_are_replaced(x):
    state, store = State(0.0, 0.0), Point(0.0)
    for a in DATA:
        if a > x[0]:
            state = state._replace(speed=state.speed + a * x[1])
            store = replace(store, level=store.level + state.speed)
    return store.level


@once
def the_last_event_if_there_is_one(x):
    level, total, events = 0.0, 0.0, []
    for t in range(80):
        if events and t - events[-1] < 3:
            continue
        level += 0.2 + 0.1 * x[0]
        total += level * x[1]
        if level > 1:
            events.append(t)
            level = 0.0
    return total


@right
def a_state_machine(x):
    mode, level = "rising", 0.0
    for a in DATA:
        if mode == "rising":
            level += 0.2 + 0.1 * x[0] ** 2
            if level > 1 + a * x[1] / 9:
                mode = "falling"
        else:
            level -= 0.3
            if level < 0:
                mode = "rising"
    return level


@once
def single_precision(x):
    total, weights = 0.0, x.astype(np.float32)
    for a in DATA.astype(np.float32):
        total += a * weights[0] if a > weights[1] else 0
    return x[0] * (total > 0) + x[1]


# Guards and unrolled loops


@right
def an_alias_that_is_written_to(x):
    a, b = x[:3] * 1, np.ones(3)
    chosen = a if x[0] > 0 else b
    chosen[0] = 5 * x[1]
    other = a if x[2] > 0 else b
    b[1] = x[3]
    return a @ b + other[1] + (other is a)


@right
def containers_that_are_aliased(x):
    first, second = [1.0, x[1]], [2.0, x[2]]
    chosen = first if x[0] > 0 else second
    chosen[0] = x[3]
    store = spare = Store()
    if x[4] > 0:
        store = Store(x[5])
    store.level *= 2
    return first[0] * second[0] + store.level * spare.level


@right
def an_item_that_changes_after_it_is_appended(x):
    u, history = x * 1, []
    for _ in range(40):
        history.append(u)
        u = np.sin(u) + 0.1
        history[-1][0] = 0
    u[1] = 3
    return np.sum(np.array(history) ** 2) + history[0] @ u


@right
def types_that_depend_on_the_path(x):
    w, flag = (0.0 if x[0] > 0 else x[1] * 0), (x[2] > 0 if x[3] > 0 else True)
    try:
        with np.errstate(all="ignore"):
            share = min(1 / abs(w), 7.0)
    except ZeroDivisionError:
        share = 3.0
    return share * x[4] + (flag + flag) * x[5] + isinstance(0 if x[1] > 0 else x[0], int)


@right
def integers_beyond_64_bits(x):
    seed, factorial, total = 1, 1, 0.0
    for k in range(1, 40):
        seed, factorial = (seed * 6364136223846793005 + 1) % 2**64, factorial * k
        total += x[0] ** k / factorial + x[1] * (seed >> 60)
    return total


@right
def a_slice_that_grows(x):
    y = np.zeros(40)
    for t in range(40):
        y[t] = np.tanh(x[0] * np.sum(y[:t]) / 40 + DATA[t] * x[1])
    return y @ y


@right
def an_event_that_cannot_be_merged(x):
    u, label = x[:2] * 1, "start"
    for t in range(60):
        u = np.tanh(u + 0.1 * x[2])
        if t == 20 + 10 * (x[3] > 0):
            u, label = np.append(u, x[4]), f"split at {t}"
    return np.sum(u) * len(label)


@right
def a_list_whose_length_is_read(x):
    kept = []
    for a in DATA:
        if a > x[0]:
            kept.append(a * x[1])
    return len(kept) * x[2] + np.sum(np.cumsum(kept))


@right
def a_list_that_grows_in_one_arm_only(x):
    path, height = [0.0], x[1]
    if x[0] > 0:
        while height < 0:
            height += 0.1
            path.append(height)
    return len(path) * x[2] + path[-1] * x[3]


@right
def a_list_that_is_consumed(x):
    queue, total = list(DATA[:40] * x[0]), 0.0
    while queue:
        a = queue.pop()
        total = 0.9 * total + a
        if a > 1.5:
            queue.append(a / 4)
    return total


@right
def handlers_around_exits(x):
    total = 0.0
    for a in DATA[:36]:
        try:
            if a * x[0] > 2.5:
                break
            if a < -1:
                continue
            total += math.sqrt(a + x[1])
        except ValueError:
            total -= x[2]
        else:
            total += 0.1 * x[3]
        finally:
            total *= 0.95
    return total


@right
def a_variable_that_may_be_undefined(x):
    for a in DATA:
        if a * x[0] > 2:
            last = a * x[1]
    try:
        return last
    except UnboundLocalError:
        return x[2]


@right
def closures_over_the_loops_variables(x):
    steps = []
    for k in range(35):
        scale = x[0] * k
        steps.append(lambda: scale + k)  # noqa: B023
    return sum(step() for step in steps)


@right
def a_generator_and_an_iterator(x):
    def positive():
        for a in DATA:
            if a > x[0]:
                yield a

    weights, total = iter(DATA), 0.0
    for a in positive():
        total += a * x[1] * (next(weights) if a * x[2] > 0 else 1)
    return total + x[3]


@right
def draws_with_a_seed(x):
    rng, total = np.random.default_rng(3), 0.0
    for _ in range(40):
        total = 0.9 * total + (x[0] * rng.normal() if total < x[1] else -0.3)
    return total


@right
def a_function_that_reads_its_own_variables(x):
    scale = 2.0 if x[0] > 0 else x[1]
    for k in range(40):  # noqa: B007
        scale = 0.9 * scale + x[2]
    return "{k}".format_map(locals()).count("9") * scale * len(locals())


@right
def recursion_that_x_ends(x):
    def area(a, b):
        if abs(np.sin(x[0] * a) - np.sin(x[0] * b)) < 0.4:
            return (b - a) * np.sin(x[0] * a)
        return area(a, (a + b) / 2) + area((a + b) / 2, b)

    return area(0.0, 1.0)


# Where a merged value is not quite the real one. Each difference shows on one side of x[0] = 0 only.


@right
def objects_that_are_compared_by_identity(x):
    nearest, fixed = min(POINTS[:4], key=lambda p: abs(p.level - x[0] / 4)), set(POINTS[::3])
    others = sum(p.level * x[1] for p in POINTS[:4] if p != nearest)
    return others + sum(max(-x[0], 0) * p.level for p in POINTS if p not in fixed)


@right
def tuples_that_are_compared_by_identity(x):
    fast, slow = State(1.0, 2.0), State(3.0, 0.5)
    mode = fast if x[0] > 0 else slow
    return x[1] * mode.speed if mode is fast else x[2]


@right
def keys_in_one_order_or_another(x):
    added, moved = {}, {"a": x[3], "b": x[4]}
    if x[0] > 0:
        added["a"], added["b"] = x[1:3]
    else:
        added["b"], added["a"] = x[1:3] ** 2
    if x[0] > 0:
        moved["a"] = moved.pop("a")
    return np.array([*added.values(), *moved.values()]) @ DATA[:4]


@right
def a_list_that_grows_while_it_is_gone_through(x):
    todo, total = [1.0], 0.0
    for size in todo:
        total += size * x[1]
        if size > abs(x[0]) / 5:
            todo.append(size / 2)
    return total


@right
def patterns_on_flags_and_types(x):
    match bool(x[0] > 0), 1 if x[1] > 0 else 2.0:
        case True, int():
            return x[2]
        case False, _:
            return x[3] ** 2
    return x[4]


@right
def an_array_that_is_of_integers_on_one_path(x):
    clipped = np.array([max(a, 0) for a in (x[0], 2 * x[0])])
    halves = np.zeros_like(clipped)
    halves[:] = clipped + 0.5
    w = max(x[0], 0.0)
    return halves.sum() * x[1] + x[2] * ((w < 3) + (w < 4))


@right
def a_chosen_list_that_compiled_code_changes(x):
    first, second = [1.0, 2.0], [3.0, 4.0]
    chosen = first if x[0] > 0 else second
    heapq.heappush(second, 0.5)
    return chosen[0] * x[1]


@right
def a_chosen_array_that_is_changed_for_a_while(x):
    first, second = np.ones(2), np.zeros(2)
    chosen = first if x[0] > 0 else second
    second[0] += 3
    found = chosen[0] * x[1]
    second[0] -= 3
    return found


@right
def a_chosen_array_in_either_order(x):
    matrix = np.outer(x[:2], x[2:4])
    chosen = (3 * matrix).T if x[0] > 0 else 2 * matrix
    chosen.ravel()[1] = 0
    return chosen.sum()


@right
def a_list_of_one_buffer(x):
    y = np.ones(2)

    def step(a):
        y[:] = y + a * min(x[0], 0)
        return y

    return np.sum([step(a) for a in DATA])


@right
def pairs_of_what_the_loop_changes(x):
    y, total = DATA * x[1], 0.0
    for k, (a, b) in enumerate(itertools.pairwise(y), 1):
        if x[0] < 0:
            y[k] = 0
        total += a * b
    return total


@right
def a_return_that_a_manager_cancels(x):
    @contextlib.contextmanager
    def failing():
        yield
        raise ValueError

    with contextlib.suppress(ValueError), failing():
        if x[0] < 0:
            return x[1]
    return x[2]


@right
def a_size_that_the_condition_avoids(x):
    n = int(4 + 10**9 * max(x[0], 0))
    return x[1] / math.factorial(n) if n < 20 else x[2]


@right
def a_power_that_is_complex_on_one_path(x):
    return abs((2.0 if x[0] > 0 else -3.0) ** 0.5) * x[1]
