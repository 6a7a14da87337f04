"""The read-out as docs/method.md states it: slow, in float64, on scikit-learn, sharing no code with ctxq."""

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV

SHORT, LONG = 10.0 ** np.arange(-2, 4), 10.0 ** np.arange(-2, 7)


def project(rows, train, rank, standardise):
    mean, deviation = rows[train].mean(0), rows[train].std(0)
    rows = rows - mean
    if standardise:
        rows = rows / np.where(deviation > 1e-6 * abs(mean), deviation, np.inf)
    _, spectrum, axes = np.linalg.svd(rows[train], full_matrices=False)
    kept = axes[:rank][spectrum[:rank] > 1e-5 * spectrum[0]]
    return rows @ kept.T if len(kept) else np.zeros((len(rows), 1))


def best(penalties, errors):
    return penalties[len(errors) - 1 - np.argmin(errors[::-1])]


class Oracle:
    """Queries in fold -1 are a transfer genre's."""

    def __init__(self, targets, features, families, folds, rank, selection, regime="both_unseen"):
        valid = ~np.isnan(targets[..., 0])
        context, self.query = np.nonzero(valid)
        self.y = targets[valid].astype(float)
        self.x = {p: np.broadcast_to(v, (*valid.shape, v.shape[2]))[valid].astype(float) for p, v in features.items()}
        self.family, self.fold = np.asarray(families)[context], np.asarray(folds)[self.query]
        self.rank, self.selection, self.regime, self.designs, self.chosen = rank, selection, regime, {}, []

    def hold_out(self, cells, families, folds):
        family, fold = np.isin(self.family, families), np.isin(self.fold, folds)
        axes = {"unseen_family": [family], "unseen_query": [fold]}.get(self.regime, [family, fold])
        return cells & ~np.any(axes, 0), cells & np.all(axes, 0)

    def splits(self):
        families = [None] if self.regime == "unseen_query" else np.unique(self.family)
        folds = [None] if self.regime == "unseen_family" else [-1] if -1 in self.fold else np.unique(self.fold)
        return [self.hold_out(np.ones(len(self.y), bool), [f], [k]) for k in folds for f in families]

    def inner_splits(self, train):
        families, folds = np.unique(self.family[train]), np.unique(self.fold[train])
        n = min(3, len(folds), 3 if self.regime == "unseen_query" else len(families))
        return [self.hold_out(train, families[j::n], folds[j::n]) for j in range(n)]

    def design(self, parts, train):
        key = tuple(parts), train.tobytes()
        if key not in self.designs:
            self.designs[key] = np.hstack([project(self.x[part], train, self.rank, True) for part in parts])
        return self.designs[key]

    def predict(self, parts, y, train, penalty):
        x, mean = self.design(parts, train), y[train].mean(0)
        return Ridge(penalty, fit_intercept=False).fit(x[train], y[train] - mean).predict(x).reshape(y.shape) + mean

    def penalty(self, parts, y, train):
        x, centred = self.design(parts, train)[train], y[train] - y[train].mean(0)
        if self.selection == "press":
            return RidgeCV(SHORT[::-1], fit_intercept=False).fit(x, centred).alpha_
        if self.selection == "query_groups":
            groups = [self.query[train] == query for query in np.unique(self.query[train])]

            def miss(out, penalty):
                gram = x[~out].T @ x[~out] + penalty * np.eye(x.shape[1])
                return np.sum((centred[out] - x[out] @ np.linalg.solve(gram, x[~out].T @ centred[~out])) ** 2)

            return best(SHORT, [sum(miss(group, penalty) for group in groups) for penalty in SHORT])
        if self.selection == "nested":
            inner = self.inner_splits(train)
            return best(LONG, [sum(np.sum((y - self.predict(parts, y, a, p))[b] ** 2) for a, b in inner) for p in LONG])
        return self.selection

    def fit(self, parts, y, train):
        self.chosen.append(self.penalty(parts, y, train))
        return self.predict(parts, y, train, self.chosen[-1])

    def study_weights(self, pair, y, train):
        kept = (
            train & (self.family != max(self.family[train])) & ~np.isin(self.query, np.unique(self.query[train])[::4])
        )
        inner = [self.predict(parts, y, kept, self.penalty(parts, y, kept)) - y[kept].mean(0) for parts in pair]
        rest = train & ~kept
        return np.linalg.lstsq(np.stack([p[rest].ravel() for p in inner], 1), (y - y[kept].mean(0))[rest].ravel())[0]

    def nested_weights(self, pair, y, train):
        def slope(predictions, wanted):
            def fitted(x, y):
                return np.clip(x @ y / (x @ x), 0, 1) if x.any() else 0

            return (fitted(np.hstack(predictions), np.hstack(wanted)) + min(map(fitted, predictions, wanted))) / 2

        inner = self.inner_splits(train)
        wanted = [(y - y[a].mean(0))[b].ravel() for a, b in inner]
        predicted = []
        for parts in pair:
            penalty = self.penalty(parts, y, train)
            predicted.append([(self.predict(parts, y, a, penalty) - y[a].mean(0))[b].ravel() for a, b in inner])
        better, weaker = np.argsort([np.sum((np.hstack(wanted) - np.hstack(p)) ** 2) for p in predicted])
        weights = np.zeros(2)
        weights[better] = slope(predicted[better], wanted)
        left = [w - weights[better] * p for w, p in zip(wanted, predicted[better])]
        weights[weaker] = min(0.5, slope(predicted[weaker], left))
        return weights

    def blend(self, pair, y, train):
        weights = (self.nested_weights if self.selection == "nested" else self.study_weights)(pair, y, train)
        mean = y[train].mean(0)
        return mean + sum(weight * (self.fit(parts, y, train) - mean) for weight, parts in zip(weights, pair))

    def skill(self, arm, order=None):
        """An arm is a list of parts, or a tuple of two such lists to blend."""
        residual = total = 0
        for train, test in self.splits():
            y = project(self.y, train, self.rank, False)
            y = y if order is None else y[order]
            predicted = (self.blend if isinstance(arm, tuple) else self.fit)(arm, y, train)
            residual += np.sum((y - predicted)[test] ** 2)
            total += np.sum((y - y[train].mean(0))[test] ** 2)
        return 1 - residual / total

    def ambient_skill(self, parts):
        residual = total = 0
        for train, test in self.splits():
            centred, y = self.y - self.y[train].mean(0), project(self.y, train, self.rank, False)
            restored = self.fit(parts, y, train) @ np.linalg.lstsq(y[train], centred[train])[0]
            residual, total = residual + np.sum((centred - restored)[test] ** 2), total + np.sum(centred[test] ** 2)
        return 1 - residual / total
