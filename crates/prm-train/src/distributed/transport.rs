//! The connections between rank 0 and the other ranks, over Burn's WebSocket channels.
//!
//! `burn-collective` 0.21 is built on these too, but cannot be used: across processes, its second
//! all-reduce never returns.

use std::time::Duration;

use burn_communication::websocket::{WsClient, WsClientChannel, WsServer, WsServerChannel};
use burn_communication::{CommunicationChannel, Message, ProtocolClient, ProtocolServer};
use tokio::sync::mpsc::unbounded_channel;

use super::DistributedOptions;

const ROUTE: &str = "prm-1";
/// Below the server's limit on a frame. A piece that is shorter ends a message.
const PIECE: usize = 8 << 20;
const RETRY: Duration = Duration::from_millis(200);

pub enum Transport {
    /// To rank 1, rank 2 and so on.
    Leader(Vec<Connection<WsServerChannel>>),
    Follower(Box<Connection<WsClientChannel>>),
}

pub struct Connection<C> {
    channel: C,
    /// The rank at the other end.
    peer: usize,
}

impl<C: CommunicationChannel> Connection<C> {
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

impl Transport {
    /// Waits until every rank is there. Rank 0 listens only until then.
    pub async fn connect(options: &DistributedOptions) -> Result<Self, String> {
        let &DistributedOptions { rank, size, port, ref address, .. } = options;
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
        let mut connection = Connection { channel, peer: 0 };
        connection.send(format!("[{rank}, {size}]").as_bytes()).await?;
        Ok(Self::Follower(connection.into()))
    }
}

async fn lead(size: usize, port: u16) -> Result<Vec<Connection<WsServerChannel>>, String> {
    let (arrive, mut arrivals) = unbounded_channel();
    let server = WsServer::new(port).route(ROUTE, async move |channel| _ = arrive.send(channel));
    let welcome = async {
        let mut connections: Vec<Connection<_>> = Vec::new();
        while connections.len() + 1 < size
            && let Some(channel) = arrivals.recv().await
        {
            let mut connection = Connection { channel, peer: 0 };
            let greeting = connection.receive().await.unwrap_or_default();
            let Ok([rank, their_size]) = serde_json::from_slice::<[usize; 2]>(&greeting) else {
                continue;
            };
            if their_size != size {
                return Err(format!("WORLD_SIZE is {their_size} at rank {rank}, and {size} here"));
            } else if connections.iter().any(|connection| connection.peer == rank) {
                return Err(format!("two processes have RANK {rank}"));
            }
            connections.push(Connection { peer: rank, ..connection });
        }
        connections.sort_by_key(|connection| connection.peer);
        Ok(connections)
    };
    tokio::select! {
        connections = welcome => connections,
        _ = server.serve(std::future::pending()) => {
            Err(format!("cannot listen on port {port}; set MASTER_PORT to a free one"))
        }
    }
}
