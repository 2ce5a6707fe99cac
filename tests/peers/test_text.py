"""Compares the translator with PyTorch, and BLEU with sacreBLEU."""

import json
import random
import subprocess

import pytest
import sacrebleu
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from conftest import BUILD, relative_error
from torch_accuracy import END, PAD, START, Translator


class Variant(Translator):
    """The reference translator, with another cell, depth or encoder."""

    def __init__(self, cell, layers, bidirectional):
        super().__init__()
        kind = {"lstm": nn.LSTM, "gru": nn.GRU}[cell]
        self.encoder = kind(256, 256 if bidirectional else 512, layers, batch_first=True, bidirectional=bidirectional)
        self.decoder = kind(256, 512, layers, batch_first=True)

    def encode(self, source):
        def joined(part):
            return torch.cat([part[0::2], part[1::2]], -1) if self.encoder.bidirectional else part

        memory, state = super().encode(source)
        return memory, tuple(map(joined, state)) if isinstance(state, tuple) else joined(state)


def sentences(lengths):
    return pad_sequence([torch.tensor([START, *torch.randint(4, 50, (n,)), END]) for n in lengths], True)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, True)])
def test_loss_and_gradients_agree_on_a_padded_batch(cell, layers, bidirectional, probe):
    model = Variant(cell, layers, bidirectional)
    source, target = sentences([3, 19, 0, 7, 7, 12, 1]), sentences([9, 2, 5, 0, 21, 12, 12])
    inputs = model.state_dict() | {"batch.inputs": source, "batch.targets": target}
    ours = probe("text_step", inputs, cell=cell, layers=layers, bidirectional=bidirectional)
    logits, _ = model.double().decode(source, *model.encode(source), target[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD, label_smoothing=0.1)
    loss.backward()
    worst = max(relative_error(ours[key], exact.grad) for key, exact in model.named_parameters())
    print(f"\n{cell}, {layers} deep: loss off by {abs(ours['loss'].item() - loss.item()):.1e}; gradient {worst:.1e}")
    assert abs(ours["loss"].item() - loss.item()) < 1e-5
    assert worst < 1e-4


@pytest.mark.parametrize("seed", range(30))
def test_bleu_agrees_with_sacrebleu(seed, probe):
    draw = random.Random(seed)
    words, count = range(draw.choice([2, 5, 40])), draw.choice([1, 3, 200])
    ours, references = ([" ".join(map(str, draw.choices(words, k=draw.randrange(12)))) for _ in range(count)]
                        for _ in range(2))
    found = probe("bleu", {}, translations="\n".join([*ours, ""]), references="\n".join([*references, ""]))["bleu"]
    assert found.item() == pytest.approx(sacrebleu.corpus_bleu(ours, [references], tokenize="none").score, abs=1e-6)


SAMPLES = {"13a": ["He paid $1,000.50 (U.S.), didn't he?", "1990-95 e.g.,x a..b 3.,4", "&quot;A&amp;B&quot; <skipped>",
                   "-5", "„Schön“, sagte Jörg.", "am 3. Mai\u00a0um 9:30", "톰은 어제 왔다.", "5,000원이에요!",
                   "and/or", "the", "The"],
           "zh": ["我爱北京。", "他说：“你好！”", "有3.5个,", "的", "iPhone…手机", "𠀀—字", "2020年."],
           "char": ["私は学生です。", "これはペンです", "3.5キロ", "の"]}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tokenizer", SAMPLES)
def test_standard_scores_are_sacrebleus(tokenizer, seed, probe):
    draw = random.Random(seed)
    gaps = ["", " ", " ", "  "] if tokenizer == "13a" else [""]

    def sentence(least):
        return "".join(word + draw.choice(gaps) for word in draw.choices(SAMPLES[tokenizer], k=draw.randint(least, 6)))

    ours, references = ([sentence(least) for _ in range(5 * 4**seed)] for least in (0, 1))
    found = probe("standard_scores", {}, translations="\n".join([*ours, ""]), references="\n".join([*references, ""]))
    theirs = sacrebleu.corpus_bleu(ours, [references], tokenize=tokenizer), sacrebleu.corpus_chrf(ours, [references])
    assert found["scores"].tolist() == pytest.approx([one.score for one in theirs], abs=1e-6)


def test_eval_scores_what_translate_writes(tmp_path):
    def spool(*words):
        return subprocess.check_output([BUILD / "spool", *words], text=True)

    draw = random.Random(0)
    sources = [draw.choices("0123456789", k=draw.randint(3, 10)) for _ in range(200)]
    references = [" ".join(reversed(words)) for words in sources]
    (tmp_path / "source").write_text("\n".join(map(" ".join, sources)))
    (tmp_path / "target").write_text("\n".join(references))
    spool("train", "--model", "seq2seq", "--data", "synthetic", "--hidden", "64", "--num-words", "14", "--steps", "150",
          "--out", tmp_path)
    model = ["--weights", tmp_path / "model.safetensors", "--beam", "3"]
    ours = json.loads(spool("eval", *model, "--source", tmp_path / "source", "--target", tmp_path / "target", "--json"))
    translations = spool("translate", *model, tmp_path / "source").splitlines()
    assert 5 < ours["sacrebleu"] < 99
    assert ours["sacrebleu"] == pytest.approx(sacrebleu.corpus_bleu(translations, [references]).score)
    assert ours["chrf"] == pytest.approx(sacrebleu.corpus_chrf(translations, [references]).score)
