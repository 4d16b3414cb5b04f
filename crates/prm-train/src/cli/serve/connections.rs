//! Accepting connections, so that those that send nothing cannot keep others out.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const MOST_CONNECTIONS: u64 = 8192;
/// The descriptors that are left for other things.
const OTHER_FILES: u64 = 32;
const IDLE_TIME: Duration = Duration::from_secs(75);

/// Since when a connection has waited for its client. `None` while the client waits for us.
#[derive(Clone)]
pub struct Idle(Arc<Mutex<Option<Instant>>>);

impl Idle {
    /// Keeps the connection from being closed to make room, until `work` is done.
    pub async fn suspended<T>(&self, work: impl Future<Output = T>) -> T {
        self.set(None);
        let result = work.await;
        self.set(Some(Instant::now()));
        result
    }

    fn set(&self, since: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = since;
    }

    fn since(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Never ends. At the limit, each new connection takes the place of the one that is idle longest.
pub async fn accept(listener: TcpListener, router: Router, shutdown: &GracefulShutdown) {
    let files = rlimit::increase_nofile_limit(MOST_CONNECTIONS + OTHER_FILES).unwrap_or(256);
    let most = files.saturating_sub(OTHER_FILES).clamp(1, MOST_CONNECTIONS) as usize;
    let (mut http, mut open) = (http1::Builder::new(), Vec::<(Idle, JoinHandle<_>)>::new());
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
    // A layer then wraps one service for each connection, and not every route.
    let router = Router::new().fallback_service(router);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while open.len() >= most {
            open.retain(|(_, task)| !task.is_finished());
            let idle = open.iter().enumerate().filter_map(|(at, it)| Some((it.0.since()?, at)));
            match idle.min() {
                _ if open.len() < most => {}
                Some((_, at)) => {
                    let (_, task) = open.swap_remove(at);
                    task.abort();
                    _ = task.await;
                }
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        let idle = Idle(Mutex::new(Some(Instant::now())).into());
        let service = TowerToHyperService::new(router.clone().layer(Extension(idle.clone())));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        open.push((idle, tokio::spawn(shutdown.watch(connection))));
    }
}
