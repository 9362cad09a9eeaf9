"""The memory that each method states, against the peak that tracemalloc sees its driver reach.

Each problem is shaped so that a few terms of one formula dwarf the others, and the matrix.
"""

from dataclasses import replace

import dask
import numpy as np
import pytest

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel.exact import Approximation, ExactSolver
from bigridge.fitting.kernel.nystrom import NystromSolver, Span
from bigridge.fitting.kernel.problem import KernelMeasures, kernel_problem
from bigridge.fitting.kernel.solver import predict
from bigridge.fitting.kernel.workspace import picked_rows
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.inference import Inverse, Noise
from bigridge.fitting.linear.leave_one_out import exact_curve
from bigridge.fitting.linear.losses import Binomial, Multinomial
from bigridge.fitting.linear.measuring import Measures, design_workspace
from bigridge.fitting.linear.path import Path, fit_path
from bigridge.fitting.linear.plan import holding_gram
from bigridge.fitting.linear.problem import Selection, make_problem
from bigridge.fitting.linear.solvers import solvers_for
from bigridge.fitting.linear.spectrum import find_spectrum
from bigridge.fitting.linear.svd import Decomposition, leading_singular_vectors
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.linear.working_set import WorkingSet
from bigridge.fitting.multiply import multiply
from bigridge.fitting.recommending.workspace import alternation
from bigridge.operators.kernel_tiles import KernelFunction
from bigridge.operators.restricted import ByColumns, ByGram
from bigridge.operators.weights import Folds
from tests.fitting.measuring import (
    assert_covers,
    assert_matches,
    engine_for,
    highest,
    matrix_for,
    measure,
    problem_for,
    regression_for,
)
from tests.fitting.measuring import no_heartbeats as no_heartbeats
from tests.fitting.measuring import two_threads_and_small_blocks as two_threads_and_small_blocks
from tests.planning import only_the_simplest_plan, preconditioned

pytestmark = pytest.mark.slow

RBF = KernelFunction("rbf", 1.0, 3, 1.0, full=np.empty(0, np.int32), shifts=np.empty(0))

TALL, WIDE = (41_000, 40_000), (40_000, 41_000)
long_vectors = pytest.mark.parametrize("shape", [TALL, WIDE], ids=["primal", "dual"])
short_vectors = pytest.mark.parametrize("shape", [(700, 600), (600, 700)], ids=["primal", "dual"])


def unpenalised(count, shape):
    """Penalty factors of which the first few are zero."""
    return (np.arange(shape[1]) >= count).astype(float)


def leave_free(problem, nbytes):
    """Use up the rest of the budget. Blocks are then cut afresh."""
    engine = problem.design.engine
    engine.release()
    engine.budget.hold(engine.budget.free - nbytes, "Other work")


def classes_for(shape, n_classes, nnz=20_000):
    engine, loss = engine_for(shape, nnz), Binomial() if n_classes == 2 else Multinomial(n_classes)
    labels = np.arange(shape[0]) % n_classes * 1.0
    return make_problem(engine, regression_for(engine)._replace(y=labels, loss=loss))


def folds_for(problem, n_folds):
    if n_folds == 1:
        return None
    test = np.arange(problem.design.n_rows) % n_folds == np.arange(n_folds)[:, None]
    return Folds.of(list((~test).astype(np.uint8)), list(test.astype(np.uint8)))


def measure_path(problem, alphas, n_folds=1, **settings):
    """Several folds are solved as a search does it."""
    folds, settings = folds_for(problem, n_folds), Settings(**{"max_iter": 8} | settings)
    every = np.repeat(np.array(alphas, float)[:, None], len(problem.y), axis=1)
    numbers = [0] if folds is None else range(1, 1 + n_folds)
    systems = Systems.every(every, settings.tol, numbers, certified=folds is None)
    judge = folds and (lambda systems, losses, errors: np.zeros(len(systems), bool))

    def work():
        # A new problem has cached nothing about its weights.
        fresh = replace(problem.with_folds(folds), measures=Measures())
        solvers = solvers_for(fresh, settings)
        Checkpoint().follow(fit_path(solvers, Path(systems), lambda found: None, judge))

    return measure(work)


@long_vectors
@pytest.mark.parametrize(
    ("alphas", "n_folds", "scaled"),
    [([30], 1, False), ([30], 1, True), (np.geomspace(30, 3e4, 8), 1, True), ([30, 3e4], 4, True)],
    ids=["plain", "scaled", "penalties", "folds"],
)
def test_cg_states_its_vectors(shape, alphas, n_folds, scaled):
    problem = problem_for(shape, weighted=scaled, standardize=scaled)
    with preconditioned(0):
        [stage] = measure_path(problem, alphas, n_folds, solver="cg")
    assert_matches(stage.stated, stage.peak)


@short_vectors
@pytest.mark.parametrize(("alphas", "n_folds"), [([30], 1), ([3, 300, 3e4], 1), ([3, 300], 3)])
def test_cg_states_the_factors_for_its_heavy_columns(shape, alphas, n_folds):
    with preconditioned(512):
        [stage] = measure_path(problem_for(shape, nnz=4000), alphas, n_folds, solver="cg")
    assert_matches(stage.stated, stage.peak)


def test_cg_counts_every_thread_that_sweeps_over_the_heavy_columns():
    with dask.config.set(num_workers=8), preconditioned(800):
        problem = problem_for((100_000, 101_000), nnz=200_000)
        leave_free(problem, 70_000_000)
        [stage] = measure_path(problem, [30], solver="cg")
    assert problem.design.blocks(Axis.COLUMNS).threads < 8
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize("alphas", [[30], [30, 40]], ids=["cg", "shifted cg"])
def test_the_primal_states_the_wider_tiles_of_its_first_pass(alphas):
    with dask.config.set(num_workers=16), only_the_simplest_plan():
        problem = problem_for((11_000, 10_000), n_targets=8, nnz=40_000)
        stage, *_ = measure_path(problem, alphas, solver="cg")
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(
    ("shape", "n_free", "n_folds"),
    [((200_000, 20), 0, 5), ((11_000, 10_000), 30, 3), (WIDE, 30, 1)],
    ids=["folds of many rows", "primal", "dual"],
)
def test_each_form_states_its_weights_and_unpenalised_columns(shape, n_free, n_folds):
    problem = problem_for(shape, nnz=100_000, penalty_factor=unpenalised(n_free, shape))
    with preconditioned(0):
        [stage] = measure_path(problem, [30], n_folds, solver="cg")
    assert_matches(stage.stated, stage.peak)


def test_the_estimate_for_the_primal_of_a_wide_matrix_is_near_what_it_takes():
    problem = problem_for((100, 300_000), standardize=True)
    problem = replace(problem, design=replace(problem.design, is_wide=False))
    with preconditioned(0):
        [stage] = measure_path(problem, [30], solver="cg")
    estimate = workspace.long_primal(300_000, threads=2).total
    assert stage.stated <= estimate
    assert_matches(estimate, stage.peak)


@long_vectors
@pytest.mark.parametrize(
    ("n_alphas", "n_targets", "n_folds"),
    [(16, 1, 1), (2, 8, 1), (8, 1, 4)],
    ids=["penalties", "targets", "folds"],
)
def test_shifted_cg_states_its_path(shape, n_alphas, n_targets, n_folds):
    alphas = np.geomspace(100, 1e5, n_alphas)
    with only_the_simplest_plan():
        path, *checks = measure_path(problem_for(shape, n_targets), alphas, n_folds, solver="cg")
    assert_matches(path.stated, path.peak)
    # A check reserves enough to refine the solutions, which these do not need.
    for check in checks:
        assert_covers(check.stated, check.peak)


@short_vectors
@pytest.mark.parametrize(("alpha", "n_folds"), [(0, 1), (30, 4)], ids=["least norm", "folds"])
def test_a_direct_solve_states_its_matrices(shape, alpha, n_folds):
    stage, *_ = measure_path(problem_for(shape, nnz=4000), [alpha], n_folds, solver="direct")
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(
    ("shape", "nnz"),
    [((40_000, 500), 200_000), ((100_000, 20_000), 300_000)],
    ids=["dense", "sparse"],
)
def test_a_held_gram_matrix_states_what_forming_it_takes(shape, nnz):
    problem = problem_for(shape, nnz=nnz)
    problem, budget = problem.with_folds(folds_for(problem, 5)), problem.design.engine.budget
    free, held = budget.free, holding_gram(problem, Settings()).held_gram
    assert (held.sparse_bytes is None) == (shape[1] == 500)
    [stage] = measure(lambda: replace(held).dense(1, np.arange(2)))
    assert_covers(free - budget.free, stage.peak)
    assert free - budget.free < 10 * stage.peak


@pytest.mark.parametrize("shape", [(41_000, 40_000), (80_000, 2000), (40_000, 41_000)])
@pytest.mark.parametrize(("n_classes", "n_folds", "n_heavy"), [(2, 1, 0), (2, 4, 0), (3, 2, 512)])
def test_newtons_method_states_its_scores_and_derivatives(shape, n_classes, n_folds, n_heavy):
    with preconditioned(n_heavy):
        [stage] = measure_path(classes_for(shape, n_classes), [1], n_folds, tol=1e-3, max_iter=2)
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(("n_classes", "n_folds"), [(2, 4), (5, 1)])
def test_screening_states_the_derivatives_of_a_loss_that_curves(n_classes, n_folds):
    problem = replace(classes_for((50_000, 50), n_classes, nnz=5000), selection=Selection(0.5))
    stages = measure_path(problem, [0.1], n_folds, tol=1e-3)
    assert_matches(stages[0].stated, highest(stages))


@short_vectors
def test_the_inverse_states_its_matrices(shape):
    problem = problem_for(shape, nnz=4000)

    def work():
        inverse = Inverse.if_it_fits(problem, 1.0)
        return inverse.variances(np.arange(shape[1]), Noise()), inverse.leverages()

    [stage] = measure(work)
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(
    ("shape", "rank"),
    [(TALL, 8), (WIDE, 8), ((700, 600), 50)],
    ids=["primal", "dual", "large projection"],
)
def test_lanczos_states_its_basis_through_a_restart(shape, rank):
    problem = problem_for(shape)
    settings = Settings(rank=rank, max_iter=11, tol=0)
    [stage] = measure(
        lambda: Checkpoint().follow(leading_singular_vectors(problem, 0, settings, Decomposition()))
    )
    assert_matches(stage.stated, stage.peak)


def test_ridge_by_lanczos_states_its_basis_and_its_path():
    problem = problem_for((10_000, 11_000))
    alphas = np.geomspace(1, 100, 20)
    stage, _ = measure_path(problem, alphas, solver="rsvd", rank=4, truncate=True)
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(
    ("shape", "n_free"),
    [((700, 600), 0), ((600, 700), 0), ((700, 600), 100)],
    ids=["primal", "dual", "joint"],
)
def test_the_spectrum_states_its_matrices(shape, n_free):
    problem = problem_for(shape, nnz=4000, penalty_factor=unpenalised(n_free, shape))
    [stage] = measure(
        lambda: find_spectrum(replace(problem, measures=Measures()), is_required=True)
    )
    assert_matches(stage.stated, stage.peak)


@short_vectors
@pytest.mark.parametrize(("n_alphas", "n_targets"), [(10, 1), (2, 400)])
def test_leaving_one_out_states_what_it_adds_to_the_spectrum(shape, n_alphas, n_targets):
    problem = problem_for(shape, n_targets, nnz=4000)
    spectrum = find_spectrum(replace(problem, measures=Measures()), is_required=True)
    alphas = np.geomspace(1, 100, n_alphas)
    [stage] = measure(lambda: exact_curve(spectrum, alphas, generalised=False))
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize("shape", [(110_000, 100_000), (1000, 200_000)], ids=["tall", "wide"])
def test_measuring_the_columns_states_its_sums_and_its_summary(shape):
    engine = engine_for(shape)
    regression = regression_for(engine, standardize=True)
    [stage] = measure(lambda: make_problem(engine, regression))
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize("shape", [(40_000, 100), (20_000, 21_000)], ids=["tall", "wide"])
def test_projection_states_its_dense_columns(shape):
    engine = engine_for(shape, nnz=80_000)
    regression = regression_for(engine, penalty_factor=unpenalised(12, shape))
    _, stage = measure(lambda: make_problem(engine, regression))
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(("shape", "n_free"), [((100, 200_000), 0), ((40_000, 100), 12)])
def test_the_design_states_what_it_keeps(shape, n_free):
    engine = engine_for(shape)
    regression = regression_for(engine, penalty_factor=unpenalised(n_free, shape))

    def work():
        design = make_problem(engine, regression).design
        return design, design.squared_scale

    design, _ = work()
    assert_matches(design_workspace(shape, design.columns).total, measure(work)[-1].kept)


@pytest.mark.parametrize("shape", [(20_000, 100), (100, 20_000)], ids=["tall", "wide"])
@pytest.mark.parametrize("out_axis", Axis, ids=["gather", "scatter"])
def test_a_product_states_its_vectors_and_tiles(shape, out_axis):
    blocks = engine_for(shape).along(Axis.ROWS)
    size = (100, shape[out_axis.other])
    [stage] = measure(lambda: multiply(blocks, np.ones(size), out_axis, "Multiplying"))
    assert_matches(stage.stated, stage.peak)


def measure_elastic_net(problem, alpha, l1_ratio, n_folds):
    selecting = replace(problem, selection=Selection(l1_ratio, is_per_row=True))
    return measure_path(selecting, [alpha], n_folds, tol=1e-2, max_iter=100)


@pytest.mark.parametrize(("n_targets", "n_folds"), [(8, 1), (1, 5)])
def test_screening_states_its_residuals(n_targets, n_folds):
    problem = problem_for((100_000, 50), n_targets, nnz=5000)
    stages = measure_elastic_net(problem, 1e-6, 0.5, n_folds)
    # The later reservations add the working set, which is tiny here, and a quota for newcomers.
    assert_matches(stages[0].stated, highest(stages))


@pytest.mark.parametrize(("n_targets", "n_folds"), [(1, 1), (4, 3)])
def test_a_working_set_of_many_short_columns_states_its_vectors(n_targets, n_folds):
    # With so little of an ℓ1 penalty, every column that has an entry is selected.
    problem = problem_for((1000, 12_000), n_targets, nnz=40_000)
    stages = measure_elastic_net(problem, 1e-2, 1e-6, n_folds)

    blocks = problem.design.blocks(Axis.COLUMNS)
    systems = Systems.every(np.ones((1, n_targets)), 0, range(n_folds))
    counts = problem.design.engine.source.matrix.count_nonzero(axis=0)
    as_columns, _ = workspace.working_sets(blocks, systems, counts[counts > 0], np.dtype(float))
    assert_matches(stages[0].stated + as_columns[-1], highest(stages))


@pytest.mark.parametrize(("shape", "nnz"), [((300, 6000), 15_000), ((20_000, 20), 2000)])
def test_a_working_set_states_what_several_classes_take(shape, nnz):
    problem = replace(classes_for(shape, 4, nnz), selection=Selection(1e-6))
    stages = measure_path(problem, [30.0], 3, tol=1e-3, max_iter=100)

    blocks = problem.design.blocks(Axis.COLUMNS)
    systems = Systems.every(np.ones((1, 4)), 0, range(3))  # one for each class
    counts = problem.design.engine.source.matrix.count_nonzero(axis=0)
    held, _ = workspace.working_sets(
        blocks, systems, counts[counts > 0], np.dtype(float), problem.loss
    )
    assert_matches(stages[0].stated + held[-1], highest(stages))


@pytest.mark.parametrize(("free_bytes", "held_as"), [(10**8, ByColumns), (10**7, ByGram)])
def test_a_working_set_of_long_columns_states_what_it_holds(free_bytes, held_as):
    problem = problem_for((4000, 600), nnz=720_000)
    problem = replace(problem.with_folds(folds_for(problem, 2)), selection=Selection(1))
    blocks = problem.design.blocks(Axis.COLUMNS)
    leave_free(problem, free_bytes)
    systems = Systems.every(np.ones((1, 1)), 0, [1, 2])
    counts = problem.design.engine.source.matrix.count_nonzero(axis=0)

    def work():
        working = WorkingSet(problem, systems, workspace.screening(blocks, systems, 1, None).total)
        working.become(np.arange(600), counts)
        assert isinstance(working.restricted, held_as)
        return working

    stages = measure(work)
    as_columns, as_gram = workspace.working_sets(blocks, systems, counts, np.dtype(float))
    stated = as_gram if held_as is ByGram else as_columns
    assert_matches(stated[-1], stages[-1].kept)
    assert_covers(stages[-1].stated, highest(stages))


@pytest.fixture
def one_thread_and_whole_panels():
    """The peak of two threads would depend on whether their tasks overlap."""
    with dask.config.set({"num_workers": 1, "bigridge.block-size": "8MB"}):
        yield


def kernel_problem_for(n_rows, n_targets, n_alphas):
    """Several penalties come with five folds."""
    engine = engine_for((n_rows, 10), nnz=5 * n_rows)
    matrix, problem = kernel_problem(
        engine, RBF, regression_for(engine, n_targets), KernelMeasures()
    )
    if n_alphas > 1:
        held_out = np.arange(n_rows) % 5 == np.arange(5)[:, None]
        problem = problem.with_folds(Folds.of(list(~held_out), list(held_out)))
    alphas, folds = np.full((n_alphas, n_targets), 0.01), range(problem.weights.n_folds)
    return (matrix, problem, Settings(max_iter=2)), Systems.every(alphas, 1e-6, folds)


def assert_solver_matches(make_solver, systems):
    [stage] = measure(lambda: Checkpoint().follow(fit_path([make_solver()], Path(systems))))
    assert_matches(stage.stated, stage.peak)


@pytest.mark.usefixtures("one_thread_and_whole_panels")
@pytest.mark.parametrize(
    ("n_rows", "n_targets", "n_alphas", "rank"),
    [(2000, 1, 1, 700), (2000, 1, 1, 10), (1100, 200, 1, 10), (1100, 1, 17, 400)],
    ids=["factor", "tiles", "targets", "folds"],
)
def test_exact_kernel_ridge_states_its_factor_tiles_and_vectors(n_rows, n_targets, n_alphas, rank):
    arguments, systems = kernel_problem_for(n_rows, n_targets, n_alphas)
    assert_solver_matches(lambda: ExactSolver(*arguments, Approximation(rank)), systems)


@pytest.mark.usefixtures("one_thread_and_whole_panels")
@pytest.mark.parametrize(
    ("n_rows", "n_targets", "n_alphas", "n_centres"),
    [(800, 1, 1, 700), (8000, 1, 1, 500), (20_000, 1, 1, 200), (20_000, 3, 17, 20)],
    ids=["matrices", "sketches", "tall blocks", "folds"],
)
def test_a_fit_on_centres_states_its_matrices_sketches_and_misfits(
    n_rows, n_targets, n_alphas, n_centres
):
    arguments, systems = kernel_problem_for(n_rows, n_targets, n_alphas)
    assert_solver_matches(lambda: NystromSolver(*arguments, n_centres, Span()), systems)


def test_picking_long_rows_states_their_entries_and_their_panel():
    engine = engine_for((50, 40_000), nnz=200_000)
    matrix, _ = kernel_problem(engine, RBF, regression_for(engine), KernelMeasures())
    [stage] = measure(lambda: matrix.function.panel(matrix.pick(np.arange(50))))
    assert_matches(picked_rows(matrix, np.arange(50)), stage.peak)


@pytest.mark.usefixtures("one_thread_and_whole_panels")
@pytest.mark.parametrize(("n_rows", "n_others"), [(20_000, 20), (20, 20_000)])
def test_kernel_prediction_states_its_coefficients_and_results(n_rows, n_others):
    engine = engine_for((n_rows, 10), nnz=5 * n_rows)
    others = engine_for((n_others, 10), nnz=5 * n_others).source

    def work():
        # As a model does, it picks the coefficients that are in use and transposes them.
        used = np.ones((n_others, 100))
        return predict(engine, RBF, others, used.T.copy())

    [stage] = measure(work)
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize(("rank", "alpha"), [(64, 1.0), (2, "auto")], ids=["factors", "biases"])
def test_alternation_states_its_tables(rank, alpha):
    X = matrix_for((40_000, 500))
    model = br.MatrixCompletion(rank, alpha=alpha, count_power=0, tol=0, max_iter=1)
    peak = highest(measure(lambda: model.fit(X)))
    # The term for the biases allows for copies that a cluster sends back, and threads do not.
    check = assert_covers if alpha == "auto" else assert_matches
    check(alternation(40_500, rank).total, peak)
