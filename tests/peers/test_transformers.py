"""Hugging Face's T5 and Marian: the same tokens, logits, gradients and translations as transformers gives.

SPOOL_SLOW adds the published T5s, which are downloaded.
"""

import json
import os
import random
import subprocess

import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub import snapshot_download

from conftest import BUILD, relative_error, spool

SOURCES = ["The house is wonderful.", "Where is the station? It is 3 km from here, so we had better take a bus.", "No!"]
TARGETS = ["Das Haus ist wunderbar.", "Wo ist der Bahnhof? Er ist 3 km entfernt, also nehmen wir den Bus.", "Nein!"]
PUBLISHED = ["google-t5/t5-small", "google/flan-t5-small"] if os.environ.get("SPOOL_SLOW") else []


def train_pieces(path, sentences, **options):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(sentences * 5), model_writer=file,
                                                 vocab_size=60, hard_vocab_limit=False, minloglevel=2, **options)
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(path))
    return [pieces.id_to_piece(number) for number in range(len(pieces))]


def with_random_weights(model, folder):
    for name, parameter in model.named_parameters():
        if "embed_positions" not in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def marian(folder):
    """Its ids are not SentencePiece's: the end is 0, and the padding is last."""
    pieces = {*train_pieces(folder / "source.spm", SOURCES), *train_pieces(folder / "target.spm", TARGETS), ">>deu<<"}
    words = sorted(pieces - {"<s>", "</s>", "<unk>"})
    random.Random(0).shuffle(words)
    words = ["</s>", "<unk>", *words, "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    model = transformers.MarianMTModel(transformers.MarianConfig(
        vocab_size=len(words), d_model=32, encoder_layers=2, decoder_layers=3, encoder_attention_heads=4,
        decoder_attention_heads=4, encoder_ffn_dim=48, decoder_ffn_dim=48, activation_function="swish",
        scale_embedding=True, pad_token_id=len(words) - 1, decoder_start_token_id=len(words) - 1, eos_token_id=0,
        forced_eos_token_id=None))
    model.final_logits_bias.normal_()
    return with_random_weights(model, folder)


def t5(folder, **options):
    pieces = train_pieces(folder / "spiece.model", SOURCES + TARGETS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    return with_random_weights(transformers.T5ForConditionalGeneration(transformers.T5Config(
        vocab_size=len(pieces), d_model=24, d_kv=10, num_heads=3, d_ff=40, num_layers=2, num_decoder_layers=3,
        relative_attention_num_buckets=8, relative_attention_max_distance=20,
        decoder_start_token_id=0, **options)), folder)


@pytest.fixture(params=["marian", "t5", "gated t5", *PUBLISHED])
def peer(request, tmp_path):
    """The folder, the model, the tokeniser, and a prefix."""
    name, folder = request.param, tmp_path / "model"
    folder.mkdir()
    if name == "marian":
        marian(folder)
        files = (str(folder / file) for file in ("source.spm", "target.spm", "vocab.json"))
        tokeniser = transformers.MarianTokenizer(*files)
    else:
        gated = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if name == "gated t5" else {}
        folder = snapshot_download(name) if name in PUBLISHED else t5(folder, **gated)
        tokeniser = transformers.T5Tokenizer.from_pretrained(folder, **({} if name in PUBLISHED else {"extra_ids": 0}))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").eval()
    return folder, model, tokeniser, ">>deu<< " if name == "marian" else "translate English to German: "


def test_tokens_logits_and_gradients_are_transformers(peer, probe):
    folder, model, tokeniser, prefix = peer
    batch = tokeniser([prefix + line for line in SOURCES], text_target=TARGETS, padding=True, return_tensors="pt")
    real = batch["labels"] != tokeniser.pad_token_id
    start = torch.full((len(SOURCES), 1), model.config.decoder_start_token_id)
    found = probe("published_step", {"source": torch.cat([start, batch["input_ids"] * batch["attention_mask"]], 1),
                                     "target": torch.cat([start, batch["labels"] * real], 1)},
                  folder=folder, text=prefix + SOURCES[1])
    assert found.pop("tokens")[1:].tolist() == tokeniser(prefix + SOURCES[1])["input_ids"]

    if model.config.model_type == "marian":  # transformers keeps the start's lookup from its embedding's gradient
        model.model.decoder.embed_tokens.padding_idx = None
    exact = model.double()(**{**batch, "labels": batch["labels"].masked_fill(~real, -100)})
    exact.loss.backward()
    assert relative_error(found.pop("logits")[:, :-1][real], exact.logits[real]) < 1e-4
    assert found.pop("loss").item() == pytest.approx(exact.loss.item(), rel=1e-4)

    # Whatever its name, each of their gradients is one of ours, or some rows of one.
    found.pop("output.bias", None)
    theirs = {name: own.grad for name, own in model.named_parameters() if "embed_positions" not in name}
    assert sum(map(torch.numel, found.values())) == sum(map(torch.numel, theirs.values()))
    for name, gradient in theirs.items():
        rows = (part for ours in found.values() for part in ours.split(len(gradient)) if part.shape == gradient.shape)
        assert any((part - gradient).norm() < 2e-3 * gradient.norm() + 1e-5 for part in rows), name


@pytest.mark.parametrize("beam", [1, 4])
def test_translations_are_transformers(peer, beam):
    folder, model, tokeniser, prefix = peer
    line = [BUILD / "spool", "translate", "--weights", folder, "--prefix", prefix, "--beam", str(beam)]
    done = subprocess.run([*line, "--device", "cpu"], input="\n".join(SOURCES), text=True, capture_output=True,
                          check=True)
    for source, ours in zip(SOURCES, done.stdout.split("\n")):
        tokens = tokeniser(prefix + source, return_tensors="pt")
        longest = 3 * (tokens["input_ids"].shape[1] + 1) + 6
        best = model.generate(**tokens, num_beams=beam, early_stopping=beam > 1, max_new_tokens=longest,
                              use_cache=False, bad_words_ids=[[tokeniser.pad_token_id]])[0]
        if beam == 1 or best[-1] == tokeniser.eos_token_id:  # the two differ in how they rank what they cut off
            kept = [token for token in best.tolist() if token not in (tokeniser.pad_token_id, tokeniser.eos_token_id)]
            assert ours.replace("⁇", "<unk>").replace(" ", "") == tokeniser.decode(kept).replace(" ", "")


def test_a_published_translator_is_fine_tuned_exactly_and_keeps_its_prefix(tmp_path):
    (tmp_path / "model").mkdir()
    folder, pairs = marian(tmp_path / "model"), tmp_path / "pairs.tsv"
    pairs.write_text("".join(f"{source}\t{target}\n" for source, target in zip(SOURCES, TARGETS)))
    line = ["train", "--weights", folder, "--prefix", ">>deu<<", "--data", pairs, "--steps", 150, "--dropout", 0,
            "--learning-rate", 0.01, "--resume", "--out"]
    spool(*line, tmp_path / "whole")
    spool(*line, tmp_path / "parts", "--time-limit", "0s")
    spool("train", "--resume", "--threads", 3, "--out", tmp_path / "parts")
    assert (tmp_path / "whole/model.safetensors").read_bytes() == (tmp_path / "parts/model.safetensors").read_bytes()
    (tmp_path / "line").write_text(SOURCES[0])
    assert spool("translate", "--weights", tmp_path / "whole", tmp_path / "line")["translation"] == TARGETS[0]
    (folder / "source.spm").unlink()
    assert "source.spm, must be in the same folder" in spool("translate", "--weights", folder, status=2)
