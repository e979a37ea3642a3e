"""The errors about adapting a model, forging, spans and minimal pairs, each followed by what it advises."""

import shutil
from string import ascii_letters

import pandas as pd
import pytest
from adapting_helpers import BRIEF, foreign_file
from helpers import refused
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForMaskedLM, PreTrainedTokenizerFast, SqueezeBertConfig

import lmnb

PAIRS = pd.DataFrame({"good": ["It is here."], "bad": ["It are here."]})


def test_another_tokenizer_is_refused_with_both_ways_to_keep_the_weights(pretrained):
    options = {"model": pretrained["gpt2"], "data": foreign_file(), **BRIEF}
    with refused("belong to another tokenizer", 'embeddings="transfer"', "add_tokens=4000"):
        lmnb.train(**options, tokenizer="bpe")
    for way in ({"tokenizer": "bpe", "embeddings": "transfer"}, {"add_tokens": 4000}):
        assert lmnb.train(**options, **way).resolved["weights"] == "pretrained"


def test_added_tokens_need_raw_text_and_the_model_s_own_tokenizer(pretrained):
    options = {"model": pretrained["gpt2"], "add_tokens": 50, **BRIEF}
    with refused("trains all its tokens anew"):
        lmnb.train(data=foreign_file(), tokenizer="bpe", **options)
    with refused("Pass that text as data"):
        lmnb.train(data=lmnb.prepare("uk.jsonl", pretrained["gpt2"]), **options)
    run = lmnb.train(data="uk.jsonl", **options)
    assert len(lmnb.train(data=run.record["data"]["path"], seed=1, **options).tokenizer) == len(run.tokenizer) == 450


def test_a_vocabulary_of_whole_words_cannot_be_extended(pretrained):
    folder = shutil.copytree(pretrained["gpt2"] / "model", "words", ignore=shutil.ignore_patterns("tok*", "lmnb.json"))
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<unk>", "</s>", *ascii_letters])}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", eos_token="</s>").save_pretrained(folder)
    with refused("lmnb cannot add tokens to"):
        lmnb.train(folder, foreign_file(), add_tokens=50, **BRIEF)
    assert lmnb.train(folder, "uk.jsonl", tokenizer="bpe", embeddings="transfer", **BRIEF).record["vocabulary"]


@pytest.mark.parametrize("option", [{"freeze": "body"}, {"lora": 2}, {"embeddings": "transfer"}])
def test_there_must_be_weights_to_adapt(option, pretrained, jsonl):
    with refused("is for adapting trained weights"):
        lmnb.train(pretrained["gpt2"], jsonl, weights="scratch", **option, **BRIEF)
    assert lmnb.train(pretrained["gpt2"], jsonl, **option, **BRIEF).record["status"] == "finished"


def test_lora_needs_linear_layers(pretrained, jsonl):
    """SqueezeBERT is made of convolutions. Its pooler is the one linear layer of its body, and here it is new."""
    sizes = {"hidden_size": 16, "embedding_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    AutoModelForMaskedLM.from_config(SqueezeBertConfig(vocab_size=400, num_hidden_layers=1, **sizes)).save_pretrained(
        "model"
    )
    kept = {
        name: tensor.clone() for name, tensor in load_file("model/model.safetensors").items() if "pooler" not in name
    }
    save_file(kept, "model/model.safetensors", {"format": "pt"})
    lmnb.Run(pretrained["bert"]).tokenizer.hf.save_pretrained("model")
    with refused("has no linear layers for LoRA"):
        lmnb.train("model", jsonl, lora=2, **BRIEF)
    assert lmnb.train("model", jsonl, **BRIEF).record["status"] == "finished"


def test_a_discriminator_is_scored_with_its_generator(pretrained, jsonl):
    folder = shutil.copytree(pretrained["electra"] / "model", "alone", ignore=shutil.ignore_patterns("generator"))
    with refused("has no generator to replace tokens with"):
        lmnb.evaluate(folder, jsonl, objective="rtd")
    assert 0 < lmnb.evaluate(pretrained["electra"], jsonl, objective="rtd")["replaced"] < 0.2


def test_span_corruption_needs_sentinels(pretrained, jsonl):
    shutil.copy(pretrained["t5"] / "model/config.json", "t5.json")
    with refused("has no sentinels such as"):
        lmnb.train("t5.json", jsonl, tokenizer="bpe", objective="span_corruption", **BRIEF)
    for tokenizer, objective in (("google-t5/t5-small", "span_corruption"), ("bpe", "denoise")):
        run = lmnb.train("t5.json", jsonl, tokenizer=tokenizer, objective=objective, **BRIEF)
        assert run.resolved["objective"] == objective


@pytest.fixture
def scored(pretrained):
    return lambda data=PAIRS, **options: lmnb.evaluate(pretrained["gpt2"], data, **{"objective": "pairs"} | options)


def test_the_columns_of_pairs_are_never_taken_by_their_order(scored):
    table = PAIRS.set_axis(["a", "b"], axis=1).assign(kind="verb")
    with refused("has no two columns of good and bad sentences", "a, b, kind"):
        scored(table)
    with refused('" to group by. '):
        scored(table, text_column="a", pair_column="b", group_column="sort")
    assert list(scored(table, text_column="a", pair_column="b", group_column="kind")["groups"]) == ["verb"]


def test_there_must_be_pairs_of_sentences_that_fit(scored):
    with refused("There are no pairs to score"):
        scored(None)
    with refused("has no row with both sentences"):
        scored(PAIRS.assign(bad=" ", wrong="It are here."))
    assert scored(PAIRS.assign(bad=" ", wrong="It are here."), pair_column="wrong")["pairs"] == 1
    with refused("Shorten it, or take its pair out", "2,200 tokens"):
        scored(pd.concat([PAIRS, PAIRS.assign(bad="so " * 1100)]))


def test_pairs_take_only_their_own_options_and_models(scored, pretrained):
    with refused("Each sentence of a pair is scored whole", "stride"):
        scored(stride=4)
    with refused("group_column is for minimal pairs"):
        scored(objective="auto", group_column="good")
    with refused("lmnb cannot score the objective", 'Did you mean "pairs"'):
        scored(objective="pair")
    with refused("gives a sentence no probability"):
        lmnb.evaluate(pretrained["electra"], PAIRS, objective="pairs")
    assert scored(group_column="good")["pairs"] == lmnb.evaluate(pretrained["bert"], PAIRS, objective="pairs")["pairs"]
