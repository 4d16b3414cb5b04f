//! `--dtype int8`.

use crate::scratch::{Scratch, assert_close};

const DATA: &str = "fixtures/solutions.jsonl";

#[test]
fn scores_are_near_those_in_f32() {
    let scratch = Scratch::new();
    for family in ["llama", "mistral", "qwen2", "qwen3"] {
        let logits = |dtype| {
            scratch.logits(&format!("--model fixtures/{family} --input {DATA} --dtype {dtype}"))
        };
        let (exact, quantised) = (logits("f32"), logits("int8"));
        let size = exact.iter().fold(0.0, |size: f64, logit| size.max(logit.abs()));
        assert_ne!(exact, quantised);
        assert_close(&quantised, &exact, 0.1 * size);
    }
}

#[test]
fn heads_and_adapters_train_on_it_and_the_model_remembers() {
    let scratch = Scratch::new();
    let flags = format!("--data {DATA} --backbone fixtures/llama --set training.batch_size=9");
    for tuning in ["Frozen", "Lora"] {
        for dtype in ["f32", "int8"] {
            let more = format!("--dtype {dtype} --set model.tuning={tuning} --max-updates 2");
            scratch.train(&format!("{tuning}-{dtype}"), &format!("{flags} {more}"));
        }
        let losses = |dtype| scratch.losses(&format!("{tuning}-{dtype}"));
        assert_close(&losses("int8"), &losses("f32"), 0.05);

        let logits =
            |flags| scratch.logits(&format!("--model {tuning}-int8 --input {DATA} {flags}"));
        assert_eq!(logits(""), logits("--dtype int8"));
        assert_ne!(logits(""), logits("--dtype f32"));
    }
    let tune_all = format!("train --recipe tiny.ron {flags} --dtype int8 --out all");
    scratch.fails(&tune_all, 1, &["int8 is for frozen weights", "Lora"]);
    scratch.fails("export --model Lora-int8 --out export --dtype int8", 1, &["export in bf16"]);
}

#[test]
fn a_policy_samples_with_it_whatever_the_batch() {
    let scratch = Scratch::new();
    let search = |batch| {
        let models = "--model fixtures/llama --policy fixtures/chat --dtype int8";
        let flags = format!("--problem 1+1? -n 4 --max-new-tokens 9 --batch {batch}");
        scratch.json(&format!("search best-of-n {models} {flags}")).remove(0)["steps"].clone()
    };
    assert_eq!(search(1), search(4));
}
