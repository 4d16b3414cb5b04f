//! The text that a chat template puts around the turns of a conversation.

use minijinja::{Environment, Error, ErrorKind, context};

use super::TokenizerFiles;
use crate::ModelError;

/// Stands for a user's text, which never reaches the template.
pub const SLOT: &str = "\u{e000}slot\u{e000}";

/// Renders `turns`, each a role and its content, and gives the `N` texts around their slots.
/// With `prompt`, the last text opens the assistant's turn. `None` if there is no template.
pub fn around_slots<const N: usize>(
    files: &TokenizerFiles,
    turns: &[(&str, &str)],
    prompt: bool,
) -> Result<Option<[String; N]>, ModelError> {
    let Some(template) = files.chat_template() else {
        return Ok(None);
    };
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    let messages = turns.iter().map(|(role, content)| context! { role, content });
    let values = context! {
        messages => messages.collect::<Vec<_>>(),
        add_generation_prompt => prompt,
        bos_token => files.named_token("bos_token"),
        eos_token => files.named_token("eos_token"),
    };
    let fault = |cause: &dyn std::fmt::Display| {
        ModelError::file(&files.path.with_file_name(""), format!("the chat template: {cause}"))
    };
    let text = jinja.render_str(template, values).map_err(|cause| fault(&cause))?;
    let pieces = text.split(SLOT).map(String::from).collect::<Vec<_>>();
    pieces.try_into().map(Some).map_err(|_| fault(&"it does not show each turn exactly once"))
}
