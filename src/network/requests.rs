//! Plain HTTP on a web port: each request is checked before the server gets any of it.

use super::connection::Connection;
use super::http::{self, Body, LONGEST_HEAD, Parsed, Request};
use super::pump::{Reader, Stop, finish_sending, send};
use crate::text::launcher_line;
use tokio::net::TcpStream;

const SWITCHING_PROTOCOLS: &[u8] = b"HTTP/1.1 101 ";

enum Next {
    Request(Request),
    /// A refusal that has been reported, with its line.
    Forbidden(String),
    End,
}

struct Requests<'a> {
    connection: &'a Connection<'a>,
    reader: Reader<'a>,
}

pub async fn serve<'a>(connection: &'a Connection<'a>, reader: Reader<'a>) -> Result<(), Stop> {
    let mut requests = Requests { connection, reader };
    let mut next = requests.next().await?;
    loop {
        next = match next {
            Next::Request(first) => requests.exchange(first).await?,
            Next::Forbidden(line) => return requests.answer_forbidden(&line).await,
            Next::End => return Ok(()),
        }
    }
}

impl Requests<'_> {
    /// Serves requests over one connection to the server, and returns what it cannot serve.
    ///
    /// Responses are not read. So a refusal waits for the server to close, to come in its turn,
    /// and a WebSocket gets a new connection, whose first bytes are sure to be the answer to it.
    async fn exchange(&mut self, first: Request) -> Result<Next, Stop> {
        let connection = self.connection;
        let Connection { shared, target, .. } = connection;
        connection.outlives_server.set(false);
        let upstream = match connection.reached(shared.dialler.dial(target, true).await) {
            Ok(upstream) => upstream,
            Err(stop) => return self.forbid(stop),
        };
        let (server, origin) = (&upstream.stream, upstream.is_proxy.then_some(target));
        send(server, &first.head(origin)).await?;
        let mut left_over = Next::End;
        let switched = first.opens_websocket && self.server_switches(server).await?;
        let upload = async {
            if switched {
                return self.reader.pass_all(server).await;
            }
            self.pass_body(first.body, server).await?;
            loop {
                match self.next().await? {
                    Next::Request(request) if !request.opens_websocket => {
                        send(server, &request.head(origin)).await?;
                        self.pass_body(request.body, server).await?;
                    }
                    Next::End => return Ok(()),
                    other => {
                        left_over = other;
                        connection.outlives_server.set(true);
                        return Ok(());
                    }
                }
            }
        };
        connection.join(upload, server).await?;
        Ok(left_over)
    }

    async fn next(&mut self) -> Result<Next, Stop> {
        let connection = self.connection;
        let checked = async {
            let parse = |bytes: &[u8]| Request::parse(bytes, &connection.target);
            let Some(request) = self.take(parse).await? else {
                return Ok(Next::End);
            };
            for named in &request.named {
                connection.check_named(named)?;
            }
            Ok(Next::Request(request))
        };
        checked.await.or_else(|stop| self.forbid(stop))
    }

    fn forbid(&self, stop: Stop) -> Result<Next, Stop> {
        let Stop::Refused(refusal) = stop else {
            return Err(stop);
        };
        self.connection.shared.report.refuse(&refusal);
        let line = launcher_line(&refusal.denial().to_string());
        Ok(Next::Forbidden(line))
    }

    async fn answer_forbidden(&mut self, line: &str) -> Result<(), Stop> {
        self.connection.sending.take();
        send(self.connection.client, http::forbidden(line).as_bytes()).await?;
        finish_sending(self.connection.client).await;
        // Closing with a body unread would reset the connection before the answer is read.
        while self.reader.fill().await? {
            self.reader.held.clear();
        }
        Ok(())
    }

    async fn server_switches(&self, server: &TcpStream) -> Result<bool, Stop> {
        let mut answer = Reader::new(server, &self.connection.shared.pump);
        while answer.held.len() < SWITCHING_PROTOCOLS.len() && answer.fill().await? {}
        send(self.connection.client, &answer.held).await?;
        Ok(answer.held.starts_with(SWITCHING_PROTOCOLS))
    }

    async fn pass_body(&mut self, body: Body, server: &TcpStream) -> Result<(), Stop> {
        if let Body::Length(length) = body {
            return self.reader.pass(server, length).await;
        }
        while let Some(size) = self.take(http::chunk_size).await? {
            send(server, format!("{size:x}\r\n").as_bytes()).await?;
            if size == 0 {
                let trailers = self.take(http::trailers).await?;
                return send(server, &trailers.unwrap_or_default()).await;
            }
            self.reader.pass(server, size).await?;
            if self.take(http::chunk_end).await?.is_some() {
                send(server, b"\r\n").await?;
            }
        }
        Ok(())
    }

    /// Reads until `parse` is satisfied. `None` if the client closes first.
    async fn take<T>(&mut self, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<Option<T>, Stop> {
        let Self { connection, reader } = self;
        let mut seen = 0;
        loop {
            // Nothing ends but at a line end, so a slow client need not be parsed at every byte.
            if (seen == 0 || reader.held[seen..].contains(&b'\n'))
                && let Some((value, length)) =
                    parse(&reader.held).map_err(|reason| connection.outright(reason))?
            {
                reader.held.drain(..length);
                return Ok(Some(value));
            }
            seen = reader.held.len();
            if seen > LONGEST_HEAD {
                return Err(connection.outright("the request's headers are longer than 64 KiB"));
            }
            if !reader.fill().await? {
                return Ok(None);
            }
        }
    }
}
