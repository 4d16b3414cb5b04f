//! A policy behind an OpenAI-compatible `/completions` route: vLLM, SGLang or llama.cpp.

use std::cell::Cell;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use prm_core::Ending;
use prm_core::internal::ChatTokenizer;
use reqwest::{Client, StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Completion, Policy, Receiver, Request, Sampling};
use crate::Error;
use crate::http::{retry_after, root_cause};
use crate::hub::locate_tokenizer;

const KEY: &str = "PRM_POLICY_API_KEY";
/// A step of so few tokens may well come out the same each time.
const SHORT_STEP: usize = 20;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Remote {
    url: Url,
    /// What the server calls the model.
    served: String,
    key: Option<String>,
    tokenizer: ChatTokenizer,
    /// Past this many tokens, a server may refuse a request outright.
    context: usize,
    sampling: Sampling,
    slots: Semaphore,
    /// The samples that were copies of another in their call, until a call gives some that differ.
    copies: Cell<Option<usize>>,
}

/// Why one call gave nothing.
struct Failure {
    cause: String,
    may_pass: bool,
    retry_after: Option<Duration>,
}

impl Failure {
    fn passing(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), may_pass: true, retry_after: None }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::passing(root_cause(&error))
    }
}

impl Remote {
    /// `base` is the address before `/completions`, with `?model=NAME` if that is not `model`.
    pub fn connect(base: &str, model: &str, sampling: &Sampling) -> Result<Self, Error> {
        let fault = |cause: &str| Error::Unusable(format!("the policy's address {cause}"));
        let mut url = Url::parse(base).map_err(|cause| fault(&format!("is no URL: {cause}")))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(fault(&format!("holds a password\n  put the key in {KEY}")));
        }
        if model.is_empty() || !url.scheme().starts_with("http") {
            return Err(fault(
                "must be http://HOST:PORT/v1#MODEL\n  MODEL is a folder or a Hub id with the tokenizer",
            ));
        }
        let served = url.query_pairs().find(|(name, _)| name == "model");
        let served = served.map_or(model.into(), |(_, name)| name.into_owned());
        let path = url.path().trim_end_matches('/').trim_end_matches("/completions").to_owned();
        url.set_path(&format!("{}/completions", if path.is_empty() { "/v1" } else { &path }));
        url.set_query(None);
        let folder = locate_tokenizer(model)?;
        let config = fs_err::read(folder.join("config.json")).unwrap_or_default();
        let config: Value = serde_json::from_slice(&config).unwrap_or_default();
        Ok(Self {
            url,
            served,
            key: std::env::var(KEY).ok().filter(|key| !key.is_empty()),
            tokenizer: ChatTokenizer::load(&folder, &sampling.system)?,
            context: config["max_position_embeddings"]
                .as_u64()
                .map_or(usize::MAX, |it| it as usize),
            sampling: sampling.clone(),
            slots: Semaphore::new(sampling.concurrency),
            copies: Cell::new(Some(0).filter(|_| sampling.temperature > 0.0)),
        })
    }

    async fn answer(
        &self,
        client: &Client,
        request: &Request<'_>,
    ) -> Result<Vec<Completion>, Error> {
        let prompt = self.tokenizer.prompt(request.problem, request.steps)?;
        // The server may count a token or two more in the same text.
        let max_tokens = self.context.saturating_sub(prompt.ids.len() + 2).min(request.max_tokens);
        if max_tokens == 0 {
            let nothing = Completion { text: String::new(), ending: Ending::Limit, tokens: 0 };
            return Ok(vec![nothing; request.count]);
        }
        let prompt = prompt.text.map_or_else(|| json!(prompt.ids), Value::from);
        let parts = (0..request.count).step_by(self.sampling.choices).map(|first| {
            let count = self.sampling.choices.min(request.count - first);
            let seed = request.seed.wrapping_add(first as u64);
            self.top_up(client, &prompt, Request { count, seed, max_tokens, ..*request })
        });
        Ok(try_join_all(parts).await?.concat())
    }

    /// Asks until there are enough: a server may give fewer choices, or abort some.
    async fn top_up(
        &self,
        client: &Client,
        prompt: &Value,
        request: Request<'_>,
    ) -> Result<Vec<Completion>, Error> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(LONGEST_WAIT)
            .with_max_times(self.sampling.retries)
            .with_jitter();
        let (mut samples, mut seed) = (Vec::new(), request.seed);
        while samples.len() < request.count {
            let rest = Request { count: request.count - samples.len(), seed, ..request };
            let more = (|| self.call(client, prompt, &rest))
                .retry(backoff)
                .when(|failure| failure.may_pass)
                .adjust(|failure, wait| Some(wait?.max(failure.retry_after.unwrap_or_default())))
                .notify(|failure, _| {
                    tracing::warn!("{}: {}; trying again", self.url, failure.cause)
                })
                .await;
            let fault = |Failure { cause, .. }| Error::Policy { url: self.url.to_string(), cause };
            samples.extend(more.map_err(fault)?);
            // Clear of the seeds of every sample before.
            seed = seed.wrapping_add(1_000_003);
        }
        Ok(samples)
    }

    async fn call(
        &self,
        client: &Client,
        prompt: &Value,
        request: &Request<'_>,
    ) -> Result<Vec<Completion>, Failure> {
        let _slot = self.slots.acquire().await;
        let mut call = client.post(self.url.clone()).json(&json!({
            "model": self.served,
            "prompt": prompt,
            "n": request.count,
            "max_tokens": request.max_tokens,
            "temperature": self.sampling.temperature,
            "top_p": self.sampling.top_p,
            // llama.cpp and a model's own settings would otherwise cut the distribution further.
            "top_k": -1,
            "min_p": 0,
            "repetition_penalty": 1.0,
            "repeat_penalty": 1.0,
            "seed": request.seed % (1 << 31),
            "stop": if request.one_step { &["\n\n"][..] } else { &[] },
        }));
        if let Some(key) = &self.key {
            call = call.bearer_auth(key);
        }
        let reply = call.send().await?;
        if !reply.status().is_success() {
            return Err(self.refusal(reply).await);
        }
        let body: Value = reply.json().await?;
        let choices = body["choices"].as_array().into_iter().flatten();
        let choices = choices.sorted_by_key(|choice| choice["index"].as_u64());
        let usable = choices.filter_map(|choice| {
            let (text, ending) = read_choice(choice, request.one_step)?;
            Some(Completion { tokens: self.tokenizer.count(text).ok()?, text: text.into(), ending })
        });
        let usable = usable.take(request.count).collect_vec();
        let first = usable.first().ok_or_else(|| Failure::passing("no choice was finished"))?;
        if !usable.iter().all_equal() {
            self.copies.set(None);
        } else if !request.one_step || first.tokens > SHORT_STEP {
            self.copies.update(|copies| copies.map(|copies| copies + usable.len() - 1));
            self.warn_of_copies(64);
        }
        Ok(usable)
    }

    /// SGLang's deterministic mode draws all the choices of a call with one seed.
    fn warn_of_copies(&self, least: usize) {
        if self.copies.get() >= Some(least) {
            self.copies.set(None);
            tracing::warn!(
                "{}: the samples in each reply are identical, as a deterministic server's are; pass --choices 1",
                self.url
            );
        }
    }

    async fn refusal(&self, reply: reqwest::Response) -> Failure {
        let (status, wait) = (reply.status(), retry_after(reply.headers()));
        let body: Value = reply.json().await.unwrap_or_default();
        let message = body["error"]["message"].as_str().or(body["message"].as_str());
        // Some servers echo a key that they refuse.
        let message = (self.key.iter())
            .fold(message.unwrap_or_default().to_owned(), |text, key| text.replace(key, KEY));
        let advice = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => format!("\n  set {KEY}"),
            StatusCode::BAD_REQUEST => {
                "\n  lower --choices, or give the server a longer context".into()
            }
            StatusCode::NOT_FOUND => {
                "\n  check the path, or name the model with ?model=NAME".into()
            }
            _ => String::new(),
        };
        Failure {
            cause: format!("{status} {:.300}{advice}", message.escape_debug().to_string()),
            may_pass: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
            retry_after: wait.map(|wait| wait.min(LONGEST_WAIT)),
        }
    }
}

/// A choice's text and ending, unless the server gave it up.
fn read_choice(choice: &Value, one_step: bool) -> Option<(&str, Ending)> {
    let text = choice["text"].as_str()?;
    let step_ended = match choice.get("stop_reason").or(choice.get("matched_stop")) {
        Some(matched) => matched.is_string(),
        // llama.cpp does not say what stopped it. If the solution is over, the next step is empty.
        None => !text.trim().is_empty() && !text.contains(r"\boxed{"),
    };
    match choice["finish_reason"].as_str()? {
        "length" => Some((text, Ending::Limit)),
        "stop" if one_step && step_ended => Some((text, Ending::Step)),
        "stop" => Some((text, Ending::Solution)),
        _ => None,
    }
}

impl Policy for Remote {
    fn identity(&self) -> String {
        self.served.clone()
    }

    fn complete(&mut self, requests: &[Request], done: &mut Receiver) -> Result<(), Error> {
        let this = &*self;
        let client = Client::builder()
            .timeout(Duration::from_secs_f64(self.sampling.timeout))
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(std::io::Error::other)?;
        let client = &client;
        let answers = stream::iter(requests.iter().enumerate())
            .map(|(index, request)| async move { Ok((index, this.answer(client, request).await?)) })
            .buffer_unordered(self.sampling.concurrency)
            .try_for_each(|(index, samples)| std::future::ready(done(index, samples)));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(answers)?;
        self.warn_of_copies(3);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_way_to_end_a_step_or_a_solution_is_read() {
        use Ending::{Limit, Solution, Step};
        for (choice, expected) in [
            (json!({"text": "a", "finish_reason": "stop", "stop_reason": "\n\n"}), Some(Step)),
            (json!({"text": "a", "finish_reason": "stop", "stop_reason": null}), Some(Solution)),
            (json!({"text": "a", "finish_reason": "stop", "matched_stop": "\n\n"}), Some(Step)),
            (json!({"text": "a", "finish_reason": "stop", "matched_stop": 2}), Some(Solution)),
            (json!({"text": "a", "finish_reason": "stop"}), Some(Step)),
            (json!({"text": " ", "finish_reason": "stop"}), Some(Solution)),
            (json!({"text": r"\boxed{1}", "finish_reason": "stop"}), Some(Solution)),
            (json!({"text": r"\boxed{1}", "finish_reason": "length"}), Some(Limit)),
            (json!({"text": "a", "finish_reason": "abort"}), None),
            (json!({"text": "a", "finish_reason": null}), None),
        ] {
            assert_eq!(read_choice(&choice, true).map(|(_, ending)| ending), expected, "{choice}");
        }
    }
}
