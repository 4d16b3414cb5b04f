//! The jobs that join models and data: training from a [`Recipe`], scoring and evaluation.
//!
//! ```no_run
//! # fn main() -> Result<(), prm_train::Error> {
//! let scorer = prm_train::Scorer::load("runs/lca/model", &Default::default())?;
//! let scores = scorer.score_steps("Start with 3 then + 4 then - 2", &["3 + 4 = 8", "8 - 2 = 6"])?;
//! println!("{:?}", scores.first_error);
//! # Ok(()) }
//! ```

mod corpus;
mod error;
pub mod evaluate;
mod export;
mod hub;
pub mod label;
mod learner;
pub mod objective;
pub mod policy;
mod problems;
mod progress;
pub mod recipe;
mod report;
mod run;
mod scorer;
pub mod search;
mod subject;
mod team;
mod train;
mod validation;
mod vector_cache;

pub use corpus::warn_of;
pub use error::Error;
pub use export::export;
pub use hub::{locate_data, locate_model};
pub use prm_core::{Device, Memory};
pub use problems::Question;
pub use progress::{Event, Observer};
pub use recipe::Recipe;
pub use report::report;
pub use run::{RunRecord, ScoredSolution, Summary, UpdateRecord};
pub use scorer::{Scored, Scorer, ScorerOptions, StepScores, Unscored};
pub use team::Membership;
pub use train::{Start, TrainOptions, estimate_memory, train, train_with};
