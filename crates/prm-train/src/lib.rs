//! Train, evaluate and run process reward models: models that score each step of a solution.
//!
//! A [`Scorer`] runs a model. [`train()`] follows a [`Recipe`], and [`train_with`] does so with an
//! [`objective`] of your own. [`evaluate`], [`label`] and [`search`] are the other jobs.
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

#[doc(hidden)]
pub use corpus::warn_of;
pub use error::Error;
pub use export::{ExportOptions, export};
pub use hub::locate_data;
use hub::locate_model;
pub use prm_core::{Device, Memory};
pub use problems::Question;
pub use progress::{Event, Observer};
pub use recipe::Recipe;
pub use report::report;
pub use run::{RunRecord, ScoredSolution, Summary, UpdateRecord};
pub use scorer::{
    Scored, Scorer, ScorerOptions, StepScores, Unscored, store_threshold, stored_splitter,
};
pub use team::Membership;
pub use train::{Start, TrainOptions, estimate_memory, train, train_with};
// For objectives of your own, at the versions that this crate uses.
pub use {burn, prm_core, prm_data};
