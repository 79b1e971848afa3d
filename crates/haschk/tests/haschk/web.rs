//! A web server whose paths say what to answer.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

/// - `/file/TEXT/NAME` is a download that holds `TEXT`, and `/cut/TEXT/NAME` one that ends early.
/// - `/go/HOST/PATH` redirects, and `/page/HOST/PATH` is a page that clicks a link.
/// - `/inline/NAME` is a page that clicks a `data:` link.
pub struct Web(u16);

impl Web {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                std::thread::spawn(move || Self(port).answer(&client));
            }
        });
        Self(port)
    }

    /// Of `HOST/PATH`.
    pub fn url(&self, place: &str) -> String {
        format!("http://{}", place.replacen('/', &format!(":{}/", self.0), 1))
    }

    fn answer(&self, mut client: &TcpStream) -> Option<()> {
        let lines: Vec<_> = BufReader::new(client)
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty())
            .collect();
        let path = lines.first()?.split(' ').nth(1)?;
        let (kind, rest) = path[1..].split_once('/').unwrap_or_default();
        let (head, body) = match kind {
            "file" | "cut" => {
                ("200 OK\r\nContent-Disposition: attachment".into(), rest.split('/').next()?.into())
            }
            "go" => (format!("302 Found\r\nLocation: {}", self.url(rest)), String::new()),
            "loop" => ("302 Found\r\nLocation: /loop/x".into(), String::new()),
            "page" | "inline" => {
                let link = match kind {
                    "page" => format!("<a rel=noreferrer href='{}'></a>", self.url(rest)),
                    _ => format!("<a rel=noreferrer href='data:,malware' download={rest}></a>"),
                };
                (
                    "200 OK\r\nContent-Type: text/html".into(),
                    link + "<script>onload = () => document.links[0].click()</script>",
                )
            }
            _ => ("404 Not Found".into(), "missing".into()),
        };
        let length = body.len() + usize::from(kind == "cut");
        write!(
            client,
            "HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        )
        .ok()
    }
}
