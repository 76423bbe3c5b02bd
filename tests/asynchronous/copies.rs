//! The copies that an async send makes of long messages, so that it can be cancelled.

use fastbox::Config;
use fastbox::tokio::Link;

use crate::common::system::shared_bytes;
use crate::common::*;
use crate::run;

#[test]
fn four_idle_links_keep_nothing_of_their_long_messages() {
    const LEN: usize = 32 << 20;
    let config = || Config::new().fifo_size(64 << 10);
    let echoes = role("echoes", |_| {
        run(async {
            let mut link = Link::from_parent_with(&config()).await.unwrap();
            let message = link.recv().await.unwrap();
            link.send(&message).await.unwrap();
            drop(message);
            link.send("idle").await.unwrap();
            park()
        })
    });
    alone(|| {
        run(async {
            let (bytes, mut idle) = (pattern(1, LEN), Vec::new());
            for _ in 0..4 {
                let (mut link, child) =
                    Link::spawn_with(echoes.command(""), &config()).await.unwrap();
                link.send(&bytes).await.unwrap();
                let copy = link.recv().await.unwrap();
                assert!(!copy.is_lent() && *copy == bytes);
                link.recv().await.unwrap();
                idle.push((link, Process(child)));
            }
            assert!(shared_bytes() < 4 << 20, "{} bytes are kept", shared_bytes());
        });
    });
}
