//! Scores one solution: `cargo run --release --example score -- runs/lca`.

fn main() -> Result<(), prm_train::Error> {
    let model = std::env::args().nth(1).unwrap_or("runs/lca".into());
    let scorer = prm_train::Scorer::load(&model, &Default::default())?;
    let scores =
        scorer.score_steps("Start with 3 then + 4 then - 2", &["3 + 4 = 8", "8 - 2 = 6"])?;
    println!("{:.3?}, first error {:?}", scores.step_scores, scores.first_error);
    Ok(())
}
