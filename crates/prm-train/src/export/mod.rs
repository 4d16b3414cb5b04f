//! Writing a reward model as a folder that transformers loads.

use std::path::Path;

use burn::backend::Flex;
use minijinja::{Environment, context};
use prm_core::internal::RewardModel;
use prm_core::{Dtype, Threshold};

use crate::run::write_folder;
use crate::{Error, ScorerOptions};

/// Writes `model` into the new folder `out`, with any adapter merged and with a model card.
///
/// The decoder's weights are rounded to `options.dtype` after merging. It runs on the CPU.
pub fn export(model: &str, options: &ScorerOptions, out: &Path) -> Result<(), Error> {
    if out.exists() && fs_err::read_dir(out)?.next().is_some() {
        return Err(Error::run(out, "is not empty\n  choose another --out"));
    }
    let exact = ScorerOptions { dtype: Dtype::Auto, ..options.clone() };
    let mut model: RewardModel<Flex> = exact.load(model, &Default::default())?;
    options.threshold.into_iter().for_each(|value| model.set_threshold(Threshold::given(value)));
    options.aggregate.into_iter().for_each(|how| model.set_aggregate(how.to_string()));
    let facts = context! {
        layout => model.tokenizer().layout(),
        threshold => model.threshold().value,
        aggregate => model.aggregate(),
    };

    // Written beside its place and then moved, so that a failure leaves no half of a model.
    let out = std::path::absolute(out)?;
    let parent = out.parent().unwrap_or(&out);
    fs_err::create_dir_all(parent)?;
    let scratch = tempfile::tempdir_in(parent)?;
    let partial = scratch.path().join("model");
    write_folder(&partial, |folder| {
        let class = model.export(folder, options.dtype)?;
        Ok(fs_err::write(folder.join("README.md"), card(context! { class, ..facts })?)?)
    })?;
    Ok(fs_err::rename(partial, out)?)
}

fn card(facts: minijinja::Value) -> Result<String, Error> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_keep_trailing_newline(true);
    // A JSON string is a Python one too. The escapes keep it inside its table cell or code block.
    jinja.add_filter("quoted", |text: &str| {
        serde_json::Value::from(text).to_string().replace('`', "\\u0060")
    });
    let card = jinja.render_str(include_str!("card.md"), facts);
    card.map_err(|cause| Error::Unusable(format!("the model card cannot be written: {cause}")))
}
