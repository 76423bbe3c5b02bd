//! A receiver pulls a message out of its sender's private memory, or declines to.

use fastbox::model::{self, Private};
use fastbox::{Config, Engine, ErrorKind};

use crate::support::*;

const LEN: usize = 300;

#[test]
fn the_sender_has_its_bytes_back_only_after_the_pull() {
    check(2, || {
        let (mut sender, mut receiver) = channel_with(&Config::new().single_copy_from(LEN));
        let bytes = message(0, LEN);
        let memory = Private::watch(&bytes);
        let sending = model::spawn(move || {
            sender.send(&bytes).unwrap();
            memory.reclaim();
            sender.send(&message(1, 8)).unwrap();
            sender
        });
        receive_all(&mut receiver, &[LEN, 8]);
        assert_eq!(sending.join().unwrap().stats().single_copies_sent(), 1);
    });
}

#[test]
fn a_message_that_was_pulled_before_the_close_was_sent_ok() {
    check(2, || {
        let (mut sender, mut receiver) = channel_with(&Config::new().engine(Engine::Cma));
        let receiving = model::spawn(move || receiver.try_recv().is_ok());
        let sent = sender.send(&message(0, LEN));
        assert_eq!(sent.is_ok(), receiving.join().unwrap(), "{sent:?}");
    });
}

#[test]
fn fragments_follow_a_decline() {
    check(2, || {
        let (mut sender, mut receiver) = channel_with(&Config::new().single_copy_from(LEN));
        model::forbid_cma();
        let sending = model::spawn(move || {
            send_all(&mut sender, &[LEN]);
            sender
        });
        receive_all(&mut receiver, &[LEN]);
        assert_eq!(sending.join().unwrap().stats().single_copies_sent(), 0);
    });
}

#[test]
fn the_decline_of_a_forced_engine_fails_the_send_with_its_reason() {
    check(2, || {
        let (mut sender, mut receiver) = channel_with(&Config::new().engine(Engine::Cma));
        model::forbid_cma();
        let receiving = model::spawn(move || {
            receive_all(&mut receiver, &[8]);
            receiver
        });
        let error = sender.send(&message(1, LEN)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("CONFIG_CROSS"), "{error}");
        send_all(&mut sender, &[8]);
        receiving.join();
    });
}
