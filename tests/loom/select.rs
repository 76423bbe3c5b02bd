//! One wait over two receivers.

use fastbox::{ErrorKind, model, select};

use crate::support::*;

#[test]
fn select_wakes_for_a_message_in_fragments_and_for_a_close() {
    check(2, || {
        let ((mut sender, mut first), (closing, mut second)) = (channel(), channel());
        let peer = model::spawn(move || {
            send_all(&mut sender, &[300]);
            drop(closing);
            sender
        });
        match select(&mut [&mut first, &mut second]).unwrap() {
            0 => assert_eq!(*first.try_recv().unwrap(), message(0, 300)),
            _ => assert_eq!(kind(second.try_recv()), ErrorKind::Closed),
        }
        assert_eq!(select(&mut [&mut second]).unwrap(), 0);
        peer.join();
    });
}
