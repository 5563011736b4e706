"""A dense NumPy implementation of the default estimator, written from docs/estimator.md alone.

It shares no code with the package and solves every normal equation explicitly. It covers one
concept, one batch and one split, with ASCII texts, numeric covariates, at most one cluster column,
more rows than penalized features, and more distinct texts than dimensions. Names such as P, F and
G are the page's.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import optimize, stats
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

FOLD_COUNT = 5
JITTER = 0.01


@dataclass(frozen=True)
class Pairs:
    """The pairs' (2, m, d) activations and (2, m) texts, negative side first."""

    activations: np.ndarray
    texts: tuple[list[str], list[str]]


@dataclass(frozen=True)
class Estimate:
    """An estimate with its standard error and 95% interval."""

    estimate: float
    standard_error: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class DenseEffect:
    """The two estimates, and what shows which steps a study exercised."""

    graded: Estimate
    per_edit: Estimate
    folds: np.ndarray
    direction_count: int
    selected_kinds: set[str]


def standardize(A, n):
    """Notation: standardize(A), estimated from the first `n` rows."""
    sd = A[:n].std(axis=0)
    is_constant = sd <= 1e-6 * np.abs(A[0]) + 1e-12 * np.max(sd, initial=0)
    return (A - A[:n].mean(axis=0)) / np.where(is_constant, np.inf, sd)


def normalize(A, n):
    """Notation: normalize(A), estimated from the first `n` rows."""
    total_sd = np.sqrt(A[:n].var(axis=0).sum())
    return (A - A[:n].mean(axis=0)) / (total_sd or 1)


def build_spline(x, n):
    """Notation: spline(x)."""
    s = standardize(x, n)
    knots = np.quantile(s[:n], [0.15, 0.38, 0.62, 0.85])
    return np.column_stack([s**2, np.maximum(s[:, None] - knots, 0)])


def decompose_descending(gram):
    """Notation: the eigenpairs of `gram`, largest eigenvalue first."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    return eigenvalues[::-1], eigenvectors[:, ::-1]


def compute_pca(A, n, k):
    """Notation: pca(A, k)."""
    eigenvalues, eigenvectors = decompose_descending(A[:n].T @ A[:n])
    is_kept = eigenvalues > 1e-9 * eigenvalues[0]
    return A @ eigenvectors[:, is_kept][:, :k]


def rank_values(values):
    """Step 1: each value's rank among the sorted distinct `values`."""
    return np.unique(values, return_inverse=True)[1]


def find_components(first_codes, second_codes):
    """Steps 1 and 4: the sets of rows that share either code, by their smallest first code."""
    is_linked = (first_codes[:, None] == first_codes) | (second_codes[:, None] == second_codes)
    labels = connected_components(is_linked)[1]
    return rank_values([first_codes[labels == label].min() for label in labels])


def choose_row_groups(text_codes, clusters):
    """Step 1: the groups of rows that share a fold."""
    if clusters is None:
        return text_codes
    components = find_components(text_codes, clusters)
    max_size = max(len(clusters) / FOLD_COUNT, 2 * np.bincount(clusters).max())
    return text_codes if np.bincount(components).max() > max_size else components


def draw_folds(groups, fold_count, seed):
    """Steps 1 and 4: each row's fold, from a permutation of the `groups`."""
    permutation = np.random.default_rng(seed).permutation(groups.max() + 1)
    return (permutation % fold_count)[groups]


def find_continuous_columns(X):
    """Step 2: the columns of `X` with more than 4 distinct values."""
    return [column for column in X.T if len(np.unique(column)) > 4]


class Regression:
    """Step 2: the sorted observations, with the covariates partialled out.

    A block is one array: its n rows of values, followed by its m rows of pair differences.
    """

    def __init__(self, y, X, omega, text_codes):
        n = len(y)
        splines = [build_spline(x, n) for x in find_continuous_columns(X)[: n // 50]]
        self.n = n
        self.omega = omega
        self.root_omega = np.sqrt(omega)
        self.text_codes = text_codes
        centring = np.diag(self.root_omega) @ (np.eye(n) - omega / n)
        C = centring @ np.column_stack([X, *splines])
        eigenvalues, eigenvectors = np.linalg.eigh(C.T @ C)
        is_kept = eigenvalues > 1e-9 * n
        Q = C @ eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
        self.residualizer = centring - Q @ (Q.T @ centring)
        self.leverage = np.minimum((Q**2).sum(axis=1), 0.99)
        self.n_eff = min(n - 1 - Q.shape[1], text_codes.max())
        self.sigma = (self.residualizer @ y).std()
        self.y = self.residualizer @ y / self.sigma

    def build_block(self, A):
        """Step 2: the block of the stacked matrix `A`."""
        negative, positive = np.split(A[self.n :], 2)
        return np.vstack([self.residualizer @ A[: self.n], positive - negative])

    def build_standardized_block(self, *columns):
        """Step 2: the block of standardize(`columns`)."""
        return self.build_block(standardize(np.column_stack(columns), self.n))


def tokenize_text(text):
    """Step 3: the tokens of an ASCII `text`."""
    return re.findall(r"\w+|[^\w\s]", text.lower())


def list_ngrams(text):
    """Step 3: the tokens and bigrams of `text`, with repeats."""
    tokens = tokenize_text(text)
    return tokens + [" ".join(bigram) for bigram in pairwise(tokens)]


def build_word_features(texts, n):
    """Step 3, words."""
    ngram_sets = [set(list_ngrams(text)) for text in texts]
    counts = Counter(ngram for ngrams in ngram_sets[:n] for ngram in ngrams)
    minority_counts = {ngram: min(count, n - count) for ngram, count in counts.items()}
    ranked = sorted(counts, key=lambda ngram: (-minority_counts[ngram], ngram))
    vocabulary = [ngram for ngram in ranked[:1000] if minority_counts[ngram] >= 3]
    indicators = [[ngram in ngrams for ngram in vocabulary] for ngrams in ngram_sets]
    return normalize(np.array(indicators, dtype=float), n)


def build_kernel_features(S, n, candidate_rows, variance):
    """Step 3: kernel(S, candidate rows, v)."""
    x = normalize(S[:, :32], n)
    count = min(512, round(variance * len(candidate_rows) / 5) + 1)
    landmarks = np.random.default_rng(0).permutation(candidate_rows)[:count]
    K = np.exp(-((x[:, None] - x[landmarks]) ** 2).sum(axis=2))
    eigenvalues, eigenvectors = np.linalg.eigh(K[landmarks])
    is_kept = eigenvalues > 1e-6 * eigenvalues.max()
    features = K @ eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    return np.sqrt(variance) * normalize(features, n)


def build_penalized_features(activations, texts, X, text_codes):
    """Step 3: the float32 column groups of the stacked P, and the principal scores S."""
    n = len(text_codes)
    sd = activations[:n].std(axis=0)
    L = normalize(activations / np.maximum(sd, 0.1 * sd.mean()), n)
    S = compute_pca(L, n, np.clip(n // 15, 32, 1024))
    first_rows = np.unique(text_codes, return_index=True)[1]
    kernel = build_kernel_features(S, n, first_rows, S[:n, :32].var(axis=0).sum())
    groups = [L, build_word_features(texts, n), kernel]
    if len(find_continuous_columns(X[:n])) >= 2:
        groups.append(build_kernel_features(compute_pca(X, n, 32), n, np.arange(n), 1))
    return [group.astype(np.float32) for group in groups], S


def find_wordings(pairs):
    """Step 4, wordings: each pair's wording code, or None if the pairs have no wordings."""
    changes = []
    keys = []
    for negative, positive in zip(*pairs.texts, strict=True):
        before = Counter(tokenize_text(negative))
        after = Counter(tokenize_text(positive))
        removed = tuple(sorted((before - after).elements()))
        added = tuple(sorted((after - before).elements()))
        changes.append((removed, added))
        keys.append(repr((removed, added)) if removed or added else positive)
    codes = rank_values(keys)
    has_wordings = codes.max() >= 1 and max(Counter(changes).values()) < 0.9 * len(codes)
    return codes if has_wordings else None


def choose_probe_groups(units, wordings):
    """Step 4, folds: the groups of pairs that the probe holds out together."""
    if wordings is None:
        return units
    for groups in (find_components(units, wordings), wordings):
        sizes = np.bincount(groups)
        if len(sizes) >= 5 and sizes.max() <= len(groups) / 2:
            return groups
    return units


def fit_classifier(inputs):
    """Step 4, fit: the classifier of the (2, pairs, features) `inputs`."""
    classes = np.repeat([0, 1], inputs.shape[1])
    classifier = LogisticRegression(alpha=1 / 30, tol=1e-3, max_iter=1000)
    return classifier.fit(np.concatenate(inputs), classes)


def predict_probabilities(inputs, texts, n, groups, seed):
    """Step 4, fit: the stacked probability p."""
    m = len(groups)
    folds = draw_folds(groups, 8 if m < 400 else 4, [seed, 9])
    pair_inputs = inputs[n:].reshape(2, m, -1)
    pair_logits = np.zeros((2, m))
    observed_logits = []
    for fold in np.unique(folds):
        classifier = fit_classifier(pair_inputs[:, folds != fold])
        logits = inputs @ classifier.coef_[0] + classifier.intercept_[0]
        pair_logits[:, folds == fold] = logits[n:].reshape(2, m)[:, folds == fold]
        observed_logits.append(logits[:n])
    logit_sd = pair_logits.std()
    calibration = fit_classifier(pair_logits[:, :, None] / logit_sd)
    g = np.concatenate([np.mean(observed_logits, axis=0), *pair_logits])
    g = calibration.coef_[0, 0] * g / logit_sd + calibration.intercept_[0]
    negative_mean, positive_mean = expit(g[n:]).reshape(2, m).mean(axis=1)
    prevalence = (expit(g[:n]).mean() - negative_mean) / max(positive_mean - negative_mean, 1e-9)
    p = expit(g + logit(np.clip(prevalence, 0.05, 0.95)))
    for side, side_texts in enumerate(np.split(texts[n:], 2)):
        p[np.isin(texts, np.intersect1d(texts[:n], side_texts))] = side
    return p


def build_lengths(texts, n):
    """Step 5: the two stacked lengths."""
    lengths = np.log1p([[len(text), len(list_ngrams(text))] for text in texts])
    clipped = np.clip(lengths, lengths[:n].min(axis=0), lengths[:n].max(axis=0))
    return standardize(clipped, n).T


def solve_normal_equations(P, F, penalty, target):
    """Steps 5 and 9: (ΦᵀΦ + Λ)⁻¹ `target`, with Φ = [P, F]."""
    design = np.hstack([P, F])
    penalties = np.repeat([penalty, JITTER], [P.shape[1], F.shape[1]])
    return np.linalg.solve(design.T @ design + np.diag(penalties), target)


def fit_ridge(regression, P, F, penalty, rows=None):
    """Step 5: the ridge fit on `rows` (all by default), and its residuals on all n rows."""
    rows = np.arange(regression.n) if rows is None else rows
    design = np.hstack([P, F])
    target = design[rows].T @ regression.y[rows]
    coefficients = solve_normal_equations(P[rows], F[rows], penalty, target)
    return coefficients, regression.y - design[: regression.n] @ coefficients


def compute_partial_gram(P, columns, penalty):
    """Steps 6 and 8: G = columnsᵀ M columns + 0.01 I."""
    coefficients = np.linalg.solve(P.T @ P + penalty * np.eye(P.shape[1]), P.T @ columns)
    return columns.T @ (columns - P @ coefficients) + JITTER * np.eye(columns.shape[1])


def estimate_penalties(regression, P, F):
    """Step 6: reml(F) and lower(F)."""
    n = regression.n
    codes = regression.text_codes
    text_sums = np.bincount(codes, regression.root_omega * regression.y)
    text_means = text_sums / np.bincount(codes, regression.omega)
    columns = np.column_stack([F[:n], regression.residualizer @ text_means[codes]])
    eigenvalues = np.linalg.eigvalsh(P[:n].T @ P[:n])
    grid = np.logspace(-4, 3, 22) * n / regression.n_eff
    deviances = np.zeros(len(grid))
    for index, penalty in enumerate(grid):
        G = compute_partial_gram(P[:n], columns, penalty)
        rss = G[-1, -1] - G[-1, :-1] @ np.linalg.solve(G[:-1, :-1], G[:-1, -1])
        deviances[index] = (
            max(regression.n_eff - F.shape[1], 1) * np.log(rss)
            + np.linalg.slogdet(G[:-1, :-1]).logabsdet
            + np.log1p(eigenvalues / penalty).sum()
        )
    return grid[deviances.argmin()], grid[deviances <= deviances.min() + 3.84][0]


def find_leading_eigenpair(H):
    """Step 7: the eigenpair of `H` whose eigenvalue is largest in magnitude."""
    start = np.ones(len(H))
    eigenvalues, eigenvectors = eigsh(H.astype(np.float32), 1, v0=start, tol=1e-3)
    return eigenvalues[0], eigenvectors[:, 0]


def find_direction(Z, residuals, folds):
    """Step 7: the principal Hessian direction, or None if its held-out test fails."""
    if residuals.std() < 1e-3:
        return None
    H = (Z.T * residuals) @ Z
    scores = np.zeros(len(Z))
    for fold in range(FOLD_COUNT):
        rows = np.flatnonzero(folds == fold)
        eigenvalue, a = find_leading_eigenpair(H - (Z[rows].T * residuals[rows]) @ Z[rows])
        squares = standardize((Z[rows] @ a) ** 2, len(rows))
        scores[rows] = np.sign(eigenvalue) * squares * residuals[rows]
    if scores.sum() <= 3.5 * np.linalg.norm(scores):
        return None
    return find_leading_eigenpair(H)[1]


def refine_direction(regression, P, F, penalty, Z, a):
    """Step 7: `F` with the blocks B and J of the sixth Gauss-Newton iteration from `a`."""
    n = regression.n
    for _ in range(6):
        u = Z @ a
        B = regression.build_standardized_block(u, build_spline(u, n))
        coefficients, residuals = fit_ridge(regression, P, np.hstack([F, B]), penalty)
        powers = regression.residualizer @ np.column_stack([u, u**2, u**3])[:n]
        _, c2, c3 = np.linalg.lstsq(powers, B[:n] @ coefficients[-B.shape[1] :])[0]
        J = regression.build_block(Z * (2 * c2 * u + 3 * c3 * u**2)[:, None])
        R = np.hstack([J[:n], F[:n], B[:n], Z[:n]])
        step = np.linalg.solve(R.T @ R + 1e-6 * n * np.eye(R.shape[1]), R.T @ residuals)
        a = a + step[: len(a)]
        a = a / np.linalg.norm(a)
    return np.hstack([F, B, J / J[:n].std()])


def add_directions(regression, P, F, S, folds):
    """Step 7: F₁, and the number of directions in it."""
    Z = standardize(S[:, : regression.n_eff // 15], regression.n)
    penalty, _ = estimate_penalties(regression, P, F)
    for direction_count in range(3):
        _, residuals = fit_ridge(regression, P, F, penalty)
        a = find_direction(Z[: regression.n], regression.root_omega * residuals, folds)
        if a is None:
            return F, direction_count
        F = refine_direction(regression, P, F, penalty, Z, a)
    return F, 3


class Selection:
    """Step 8: the state of one call of select(training rows, λ)."""

    def __init__(self, regression, P, F, penalty, rows):
        self.regression = regression
        self.P = P
        self.F = F
        self.penalty = penalty
        self.rows = rows
        self.is_large = regression.n_eff > 4 * P.shape[1]
        self.screened_count = 20 if self.is_large else 100
        self.kinds = set()

    def fit_training_rows(self):
        """Step 8: the current fit's coefficients, and ε, which is 0 outside the training rows."""
        coefficients, residuals = fit_ridge(
            self.regression, self.P, self.F, self.penalty, self.rows
        )
        return coefficients, residuals * np.isin(np.arange(self.regression.n), self.rows)

    def add_candidates(self, candidates, threshold, limit, kind):
        """Step 8: add(candidates, t, limit), which returns the selected columns' indices."""
        if limit < 1:
            return []
        regression = self.regression
        rows = self.rows
        f = self.F.shape[1]
        _, residuals = self.fit_training_rows()
        scores = np.abs(residuals @ candidates[: regression.n])
        screened = np.argsort(-scores)[: self.screened_count]
        columns = np.column_stack([regression.y[rows], self.F[rows], candidates[rows][:, screened]])
        G = compute_partial_gram(self.P[rows], columns, self.penalty)
        controls = slice(1, 1 + f)
        partial = G - G[:, controls] @ np.linalg.solve(G[controls, controls], G[controls])
        degrees_of_freedom = regression.n_eff * len(rows) // regression.n - 1 - f
        selected = []
        for _ in range(limit):
            diagonal = np.diag(partial)[1 + f :]
            is_eligible = diagonal > 1e-3 * np.diag(G)[1 + f :] + 0.1
            gains = partial[0, 1 + f :] ** 2 / np.where(is_eligible, diagonal, np.inf)
            best = gains.argmax()
            if gains[best] * degrees_of_freedom <= threshold**2 * (partial[0, 0] - gains[best]):
                break
            selected.append(screened[best])
            self.kinds.add(kind)
            pivot = partial[1 + f + best]
            partial = partial - np.outer(pivot, pivot) / diagonal[best]
            degrees_of_freedom -= 1
        self.F = np.hstack([self.F, candidates[:, selected]])
        return selected

    def select_features(self, words, X, length):
        """Step 8: the three rounds, with at most 12 covariates."""
        regression = self.regression
        n = regression.n
        budget = min(100, regression.n_eff // 8)
        W = standardize(words[:, :150] if self.is_large else words, n)

        word_block = regression.build_block(W)
        selected = self.add_candidates(word_block, 2.5, budget, "word")
        if selected:
            selected += self.add_candidates(word_block, 2.5, budget - len(selected), "word")
        q = len(selected)

        steps = standardize(1.0 * (length[:, None] > np.quantile(length[:n], [0.25, 0.5, 0.75])), n)
        parents = np.column_stack([X, length, steps, W[:, selected[:8]]])
        first, second = np.triu_indices(parents.shape[1])
        columns = [steps, parents[:, first] * parents[:, second]]
        if q >= 2:
            coefficients, _ = self.fit_training_rows()
            columns.append(build_spline(W[:, selected] @ coefficients[-q:], n))
        candidates = regression.build_standardized_block(*columns)
        self.add_candidates(candidates, 3.2, max(budget - q, budget // 4), "interaction")

        common = W[:n, :150]
        _, residuals = self.fit_training_rows()
        moments = (common.T * regression.root_omega * residuals) @ common
        scores = moments**2 / ((common**2).T @ common**2 + 1)
        first, second = np.triu_indices(common.shape[1], 1)
        best = np.argsort(-scores[first, second])[: self.screened_count]
        candidates = regression.build_standardized_block(W[:, first[best]] * W[:, second[best]])
        self.add_candidates(candidates, 3.2, budget // 4, "word product")
        return self


def compute_targets(P, n):
    """Step 9: the targets t and t*, rotated back from the eigenbasis of PᵀP."""
    _, eigenvectors = decompose_descending(P[:n].T @ P[:n])
    D = P[n:] @ eigenvectors
    target = D.mean(axis=0)
    noise = (D**2).sum(axis=0) / len(D) ** 2
    bands = (np.sqrt(np.arange(len(target))) / 2).astype(int)
    noise_fractions = np.bincount(bands, noise) / np.maximum(np.bincount(bands, target**2), 1e-30)
    signal = target * np.maximum(0, 1 - noise_fractions[bands])
    return eigenvectors @ target, eigenvectors @ signal


def choose_penalties(regression, P, F):
    """Step 9: λ and λ_u, where `F` is F_all."""
    n = regression.n
    penalty, lower_penalty = estimate_penalties(regression, P, F)
    eigenvalues = np.linalg.eigvalsh(P[:n].T @ P[:n])
    divisor = max((eigenvalues / (eigenvalues + lower_penalty)).sum(), 30)
    return penalty, min(lower_penalty / divisor, 1e-4 * n)


@dataclass
class Solution:
    """Step 9: w, ε_out, ε_in, δ_shrunk and δ_debiased, in the outcome's units."""

    weights: np.ndarray
    out_of_fold_residuals: np.ndarray
    in_sample_residuals: np.ndarray
    shrunk_effects: np.ndarray
    debiased_effects: np.ndarray


def solve_weights(regression, P, fold_features, folds, penalty, undersmoothed_penalty):
    """Step 9: the loop over the folds, where `fold_features[k]` is Fₖ."""
    n = regression.n
    m = len(P) - n
    target, signal = compute_targets(P, n)
    solution = Solution(np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(m), np.zeros(m))
    residual_scale = regression.sigma / regression.root_omega
    for fold, F in enumerate(fold_features):
        design = np.hstack([P, F])
        signal_target = np.concatenate([signal, F[n:].mean(axis=0)])
        noise_target = np.concatenate([target - signal, np.zeros(F.shape[1])])
        representer = solve_normal_equations(P[:n], F[:n], undersmoothed_penalty, signal_target)
        representer += solve_normal_equations(P[:n], F[:n], penalty, noise_target)
        solution.weights += regression.root_omega * (design[:n] @ representer) / FOLD_COUNT
        is_held_out = folds == fold
        _, out_of_fold = fit_ridge(regression, P, F, penalty, np.flatnonzero(~is_held_out))
        shrunk, in_sample = fit_ridge(regression, P, F, penalty)
        debiased, _ = fit_ridge(regression, P, F, undersmoothed_penalty)
        solution.out_of_fold_residuals += is_held_out * residual_scale * out_of_fold
        solution.in_sample_residuals += is_held_out * residual_scale * in_sample
        solution.shrunk_effects += regression.sigma * design[n:] @ shrunk / FOLD_COUNT
        solution.debiased_effects += regression.sigma * design[n:] @ debiased / FOLD_COUNT
    return solution


def compute_one_way_variance(influences, groups, weights):
    """Step 10, cluster-robust variance: the variance and df for one grouping."""
    sums = np.bincount(groups, influences)
    fractions = np.bincount(groups, weights) / weights.sum()
    G = len(sums)
    if fractions.max() > max(0.04, 3 / G):
        degrees_of_freedom = np.sqrt((fractions**2).sum() / (fractions**4).sum())
        return ((sums / (1 - fractions)) ** 2).sum(), degrees_of_freedom
    if len(influences) == G:
        return (sums**2).sum(), 1e9
    return G / (G - 1) * (sums**2).sum(), G - 1


def compute_clustered_variance(influences, outer, inner, weights):
    """Step 10, cluster-robust variance: the groupings A = `outer` (or None) and B = `inner`."""
    inner_variance, inner_df = compute_one_way_variance(influences, inner, weights)
    if outer is None:
        return inner_variance, inner_df
    outer_variance, outer_df = compute_one_way_variance(influences, outer, weights)
    intersection = rank_values(outer * len(inner) + inner)
    intersection_variance, _ = compute_one_way_variance(influences, intersection, weights)
    return outer_variance + max(inner_variance - intersection_variance, 0), min(outer_df, inner_df)


def compute_row_influences(regression, solution, clusters):
    """Step 10, the observations' variance: √c w ∘ ε_out, with b = 0."""

    def compute_row_variance(influences):
        codes = regression.text_codes
        return compute_clustered_variance(influences, clusters, codes, regression.omega)[0]

    influences = solution.weights * solution.out_of_fold_residuals
    a_in = solution.weights * solution.in_sample_residuals / np.sqrt(1 - regression.leverage)
    a_out = influences / np.sqrt(1 - regression.leverage)
    cross = (compute_row_variance(a_in + a_out) - compute_row_variance(a_in - a_out)) / 4
    noise = max(cross, 0.5 * compute_row_variance(a_out))
    return np.sqrt(noise / compute_row_variance(influences)) * influences


def compute_pair_deviations(solution):
    """Step 10, the pairs' variance: δ."""
    shrunk = solution.shrunk_effects - solution.shrunk_effects.mean()
    debiased = solution.debiased_effects - solution.debiased_effects.mean()
    return debiased * np.sqrt(np.clip(shrunk @ debiased / (debiased @ debiased), 0, 1))


def build_t_estimate(value, row_variance, row_df, pair_variance, pair_df):
    """Step 10, the pairs' variance: the SE and the Satterthwaite t interval of `value`."""
    variance = row_variance + pair_variance
    degrees_of_freedom = variance**2 / (row_variance**2 / row_df + pair_variance**2 / pair_df)
    margin = np.sqrt(variance) * stats.t.ppf(0.975, degrees_of_freedom)
    return Estimate(value, np.sqrt(variance), (value - margin, value + margin))


def compute_partial_r_squared(y, omega, solution):
    """Step 11: R², the lower bound of ρ."""
    w = solution.weights
    residuals = solution.out_of_fold_residuals
    Z = w / omega / (w**2 / omega).sum()
    Y = Z * (w @ (y - residuals)) + residuals
    return (omega @ (Y * Z)) ** 2 / ((omega @ Y**2) * (omega @ Z**2))


def combine_bounds(graded, binary):
    """Step 11: the estimate of `graded`, with the interval that also covers `binary`."""
    values = np.array([graded.estimate, binary.estimate])
    margins = np.array([graded.interval[1], binary.interval[1]]) - values
    shrinkage = np.clip((1 - margins / np.abs(values)).min(), 0, 1)
    width = shrinkage * np.ptp(values) / max(graded.standard_error, binary.standard_error)
    z = optimize.brentq(lambda z: stats.norm.cdf(z + width) - stats.norm.cdf(-z) - 0.95, 1, 3)
    margins = margins * z / stats.norm.ppf(0.975)
    interval = ((values - margins).min(), (values + margins).max())
    return Estimate(graded.estimate, graded.standard_error, interval)


def estimate_dense_effect(
    y, activations, texts, pairs, *, covariates=None, cluster=None, weights=None, seed=0
):
    """Steps 1 to 11, for pairs that share no activations, so that each pair is one unit."""
    n = len(y)
    m = pairs.activations.shape[1]
    omega = np.ones(n) if weights is None else weights / weights.mean()
    X = np.zeros((n, 0)) if covariates is None else standardize(covariates, n)
    # The numbering of `subspace.edits.units`, on which the probe's folds depend.
    units = rank_values(pairs.activations[:, :, 0].min(axis=0))

    # Step 1.
    text_codes = rank_values(texts)
    clusters = None if cluster is None else rank_values(cluster)
    input_folds = draw_folds(choose_row_groups(text_codes, clusters), FOLD_COUNT, seed)
    order = np.lexsort((y, text_codes))
    y = y[order]
    folds = input_folds[order]
    clusters = None if clusters is None else clusters[order]
    stacked_activations = np.vstack([activations[order], *pairs.activations])
    stacked_texts = np.concatenate([np.asarray(texts)[order], *pairs.texts])
    stacked_X = np.vstack([X[order], np.zeros((2 * m, X.shape[1]))])

    # Steps 2 and 3.
    regression = Regression(y, X[order], omega[order], text_codes[order])
    column_groups, S = build_penalized_features(
        stacked_activations, stacked_texts, stacked_X, regression.text_codes
    )
    P = regression.build_block(np.hstack(column_groups).astype(float))
    words = column_groups[1].astype(float)

    # Step 4.
    wordings = find_wordings(pairs)
    probe_groups = choose_probe_groups(units, wordings)
    p = predict_probabilities(np.hstack(column_groups[:2]), stacked_texts, n, probe_groups, seed)
    probability_changes = p[n + m :] - p[n : n + m]
    rho = max(probability_changes.mean(), 0.02)

    # Steps 5 to 7.
    edit = (pairs.activations[1] - pairs.activations[0]).mean(axis=0)
    position = stacked_activations @ edit / (edit @ edit)
    length, ngram_length = build_lengths(stacked_texts, n)
    length_spline = build_spline(length, n)
    F = regression.build_standardized_block(p, position, length, ngram_length, length_spline)
    F, direction_count = add_directions(regression, P, F, S, folds)

    # Steps 8 and 9.
    def select_features(rows, penalty):
        return Selection(regression, P, F, penalty, rows).select_features(words, stacked_X, length)

    initial_penalty, _ = estimate_penalties(regression, P, F)
    full_selection = select_features(np.arange(n), initial_penalty)
    penalty, undersmoothed_penalty = choose_penalties(regression, P, full_selection.F)
    selections = [select_features(np.flatnonzero(folds != k), penalty) for k in range(FOLD_COUNT)]
    fold_features = [selection.F for selection in selections]
    solution = solve_weights(regression, P, fold_features, folds, penalty, undersmoothed_penalty)
    psi = solution.weights @ y

    # Step 10.
    def build_estimate(value, row_influences, pair_influences):
        row_variance, row_df = compute_clustered_variance(
            row_influences, clusters, regression.text_codes, regression.omega
        )
        pair_variance, pair_df = compute_clustered_variance(
            pair_influences, wordings, units, np.ones(m)
        )
        return build_t_estimate(value, row_variance, row_df, pair_variance, min(pair_df, m - 1))

    row_influences = compute_row_influences(regression, solution, clusters)
    deviations = compute_pair_deviations(solution)
    graded = build_estimate(psi, row_influences, deviations / m)

    # Step 11.
    r_squared = compute_partial_r_squared(y, regression.omega, solution)
    if r_squared > rho:
        rho = r_squared
    else:
        deviations = deviations - psi / rho * (probability_changes - probability_changes.mean())
    binary = build_estimate(psi / rho, row_influences / rho, deviations / (m * rho))

    return DenseEffect(
        graded=graded,
        per_edit=combine_bounds(graded, binary),
        folds=input_folds,
        direction_count=direction_count,
        selected_kinds=set().union(*(selection.kinds for selection in selections)),
    )
