"""The scores of the tasks equal those of the field's libraries."""

import warnings

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import corpus_chrf
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score, matthews_corrcoef
from sklearn.preprocessing import MultiLabelBinarizer

from lmnb.objectives.classification import confusion_scores
from lmnb.objectives.task_baselines import best_threshold, threshold_counts
from lmnb.scores.correlation import NumberScorer
from lmnb.scores.entities import TagScorer
from lmnb.scores.intervals import _resamples
from lmnb.scores.labels import LabelSetScorer
from lmnb.scores.overlap import TextScorer


def pairs(values, **sizes):
    return st.lists(st.tuples(values, values), min_size=1, **sizes)


def fed(scorer, rows):
    for row in rows:
        scorer.add(*row)
    return scorer


@given(pairs(st.integers(0, 3)))
def test_matthews(rows):
    confusion = np.zeros((4, 4), int)
    np.add.at(confusion, tuple(zip(*rows)), 1)
    with warnings.catch_warnings(action="ignore"):
        assert confusion_scores(confusion)["matthews"] == pytest.approx(matthews_corrcoef(*zip(*rows)))


@given(pairs(st.lists(st.sampled_from("abcd"), unique=True)))
def test_micro_and_macro_f1(rows):
    truth, answers = zip(*(rows := [*rows, (["a"], ["b"])]))
    columns = MultiLabelBinarizer().fit(truth + answers)
    theirs = {
        f"{mean}_f1": f1_score(*map(columns.transform, (truth, answers)), average=mean) for mean in ("micro", "macro")
    }
    assert fed(LabelSetScorer(), rows).scores() == pytest.approx(theirs)


@given(pairs(st.text("ab я\n", max_size=12)))
def test_chrf(rows):
    truth, answers = map(list, zip(*rows))
    assert fed(TextScorer(), rows).scores()["chrf"] == pytest.approx(corpus_chrf(answers, [truth]).score)


def test_correlations_and_their_intervals_with_ties():
    rows = np.random.default_rng(0).integers(0, 6, (40, 2)).cumsum(1) + 1e6
    found = fed(NumberScorer(), rows).scores(intervals=True)
    for name, theirs in (("pearson", pearsonr), ("spearman", spearmanr)):
        assert found[name] == pytest.approx(theirs(*rows.T)[0])
        drawn = [theirs(*rows[some].T)[0] for some in _resamples(len(rows))]
        assert found[f"{name}_interval"] == pytest.approx(np.quantile(drawn, [0.025, 0.975]))


def test_a_constant_has_no_correlation():
    assert fed(NumberScorer(), [(1, 0.1), (2, 0.1), (3, 0.1)]).scores()["pearson"] is None


def test_the_threshold_is_the_best_of_the_hundredths():
    chances = np.random.default_rng(0).random((200, 3)) ** 3
    truth = np.random.default_rng(1).random((200, 3)) < chances
    each = {n / 100: f1_score(truth, chances >= n / 100, average="micro") for n in range(1, 100)}
    assert each[best_threshold(threshold_counts(chances, truth))] == pytest.approx(max(each.values()))


@pytest.mark.slow
@pytest.mark.parametrize("letters", ["BI", "BIES"])
def test_entities_are_seqeval_s_even_for_tags_that_make_no_sense(letters, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / ".venv/seqeval")
    seqeval = pytest.importorskip("seqeval.metrics", reason="`make test-slow` installs it")
    tags, random = (
        ["O", *(f"{letter}-{kind}" for letter in letters for kind in ("PER", "creative-work"))],
        np.random.default_rng(0),
    )
    rows = [random.choice(tags, (2, size)).tolist() for size in random.integers(1, 9, 2000)]
    scorer, theirs = fed(TagScorer(tags), rows), seqeval.classification_report(*map(list, zip(*rows)), output_dict=True)
    assert scorer.scores()["entity_f1"] == pytest.approx(theirs["micro avg"]["f1-score"])
    for kind, ours in scorer.findings()["by_label"].items():
        assert [*ours.values()] == pytest.approx([*theirs[kind].values()])
