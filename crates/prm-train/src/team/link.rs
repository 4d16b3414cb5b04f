//! The connections between rank 0 and the other ranks, over Burn's WebSocket channels.
//!
//! `burn-collective` 0.21 is built on these too, but cannot be used: across processes, its second
//! all-reduce never returns.

use std::time::Duration;

use burn_communication::websocket::{WsClient, WsClientChannel, WsServer, WsServerChannel};
use burn_communication::{CommunicationChannel, Message, ProtocolClient, ProtocolServer};
use tokio::sync::mpsc::unbounded_channel;

use super::Membership;

const ROUTE: &str = "prm-1";
/// Below the server's limit on a frame. A piece that is shorter ends a message.
const PIECE: usize = 8 << 20;
const RETRY: Duration = Duration::from_millis(200);

pub enum Links {
    /// To rank 1, rank 2 and so on.
    Leader(Vec<Link<WsServerChannel>>),
    Follower(Box<Link<WsClientChannel>>),
}

pub struct Link<C> {
    channel: C,
    /// The rank at the other end.
    peer: usize,
}

impl<C: CommunicationChannel> Link<C> {
    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), String> {
        for start in (0..=bytes.len()).step_by(PIECE) {
            let piece = bytes[start..bytes.len().min(start + PIECE)].to_vec();
            self.channel.send(Message::new(piece.into())).await.map_err(|_| self.gone())?;
        }
        Ok(())
    }

    pub async fn receive(&mut self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        loop {
            let piece = self.channel.recv().await.ok().flatten().ok_or_else(|| self.gone())?.data;
            bytes.extend_from_slice(&piece);
            if piece.len() < PIECE {
                return Ok(bytes);
            }
        }
    }

    fn gone(&self) -> String {
        format!("rank {} has stopped, or the connection to it is lost", self.peer)
    }
}

impl Links {
    /// Waits until every rank is there. Rank 0 listens only until then.
    pub async fn connect(membership: &Membership) -> Result<Self, String> {
        let &Membership { rank, size, port, ref address, .. } = membership;
        if rank == 0 {
            return lead(size, port).await.map(Self::Leader);
        }
        let url = format!("ws://{address}:{port}");
        let channel = loop {
            match WsClient::connect(url.parse()?, ROUTE).await {
                Some(channel) => break channel,
                None => tokio::time::sleep(RETRY).await,
            }
        };
        let mut link = Link { channel, peer: 0 };
        link.send(format!("[{rank}, {size}]").as_bytes()).await?;
        Ok(Self::Follower(link.into()))
    }
}

async fn lead(size: usize, port: u16) -> Result<Vec<Link<WsServerChannel>>, String> {
    let (arrive, mut arrivals) = unbounded_channel();
    let server = WsServer::new(port).route(ROUTE, async move |channel| _ = arrive.send(channel));
    let welcome = async {
        let mut links: Vec<Link<_>> = Vec::new();
        while links.len() + 1 < size
            && let Some(channel) = arrivals.recv().await
        {
            let mut link = Link { channel, peer: 0 };
            let greeting = link.receive().await.unwrap_or_default();
            let Ok([rank, their_size]) = serde_json::from_slice::<[usize; 2]>(&greeting) else {
                continue;
            };
            if their_size != size {
                return Err(format!("WORLD_SIZE is {their_size} at rank {rank}, and {size} here"));
            } else if links.iter().any(|link| link.peer == rank) {
                return Err(format!("two processes have RANK {rank}"));
            }
            links.push(Link { peer: rank, ..link });
        }
        links.sort_by_key(|link| link.peer);
        Ok(links)
    };
    tokio::select! {
        links = welcome => links,
        _ = server.serve(std::future::pending()) => {
            Err(format!("cannot listen on port {port}; set MASTER_PORT to a free one"))
        }
    }
}
