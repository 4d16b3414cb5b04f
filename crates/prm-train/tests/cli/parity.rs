//! Against what transformers and PyTorch computed. `cargo xtask fixtures` remakes those figures.

use itertools::Itertools;
use serde_json::Value;

use crate::scratch::{Scratch, assert_close, fixture, numbers, values};

const FAMILIES: [&str; 7] =
    ["llama", "mistral", "qwen2", "qwen3", "qwen3-yarn", "qwen3_moe", "qwen3_5"];

pub fn expected(family: &str, what: &str) -> Vec<f64> {
    let all: Value = values(&std::fs::read(fixture("expected.json")).unwrap()).remove(0);
    numbers(&all[family][what])
}

/// The losses of ten updates on a family's checkpoint.
#[cfg(feature = "wgpu")]
pub fn ten_losses(family: &str, tuning: &str, flags: &str) -> Vec<f64> {
    ten_updates(family, tuning, flags).losses("run")
}

fn ten_updates(family: &str, tuning: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    let tuning = if tuning == "Full" { "--set model.tuning=Full" } else { "" };
    scratch.run(&format!(
        "train --recipe fixtures/ten-updates.ron --data fixtures/solutions.jsonl --backbone fixtures/{family} --out run {tuning} {flags}"
    ));
    scratch
}

#[test]
fn each_family_scores_as_transformers_does() {
    for family in FAMILIES {
        for flags in ["", "--dtype f32 --batch-tokens 1"] {
            let logits = Scratch::new().logits(&format!(
                "--model fixtures/{family} --input fixtures/solutions.jsonl {flags}"
            ));
            assert_close(&logits, &expected(family, "step_logits"), 1e-5);
        }
    }
}

#[test]
fn ten_updates_have_pytorchs_losses_and_gradients() {
    for family in FAMILIES {
        for tuning in ["Lora", "Full"] {
            let both = ten_updates(family, tuning, "").losses_and_norms("run");
            let (losses, norms): (Vec<_>, Vec<_>) = both.into_iter().tuples::<(f64, f64)>().unzip();
            assert_close(&losses, &expected(family, tuning), 1e-3);
            let theirs = expected(family, &format!("{tuning} gradient norms"));
            let ratios = norms.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect_vec();
            // Full tuning at this rate amplifies rounding: later, two batchings of ours differ too.
            let updates = if tuning == "Full" { 5 } else { 10 };
            assert_close(&ratios[..updates], &[1.0; 10][..updates], 2e-3);
        }
    }
}

#[test]
fn the_newer_families_checkpoint_gradients_quantise_and_export() {
    for family in ["qwen3-yarn", "qwen3_moe", "qwen3_5"] {
        let scratch = ten_updates(family, "Lora", "--set training.gradient_checkpointing=true");
        assert_close(&scratch.losses("run"), &expected(family, "Lora"), 1e-3);
        scratch.run("export --model run --out copy");
        let logits =
            |model| scratch.logits(&format!("--input fixtures/solutions.jsonl --model {model}"));
        assert_close(&logits("copy"), &logits("run"), 1e-4);
        let gaps =
            logits("run --dtype int8").into_iter().zip(logits("run")).map(|(a, b)| (a - b).abs());
        let gaps = gaps.sorted_by(f64::total_cmp).collect_vec();
        assert!(gaps[gaps.len() / 2] < 0.1, "{family}: {gaps:?}");
    }
}

#[test]
fn a_tensor_that_the_config_does_not_call_for_is_refused() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("model")).unwrap();
    for file in ["model.safetensors", "tokenizer.json"] {
        std::fs::copy(fixture("qwen3").join(file), scratch.path("model").join(file)).unwrap();
    }
    let mut config = values(&std::fs::read(fixture("qwen3/config.json")).unwrap()).remove(0);
    config["attention_bias"] = false.into();
    scratch.write("model/config.json", config.to_string());
    scratch.fails(
        "score --model model --input fixtures/solutions.jsonl",
        1,
        &["k_proj.bias", "not implemented"],
    );
}
