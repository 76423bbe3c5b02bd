//! Channels that keep the order between senders.

use std::sync::Mutex;
use std::thread;

use fastbox::Config;
use fastbox::mpmc::{self, Receiver, Sender};

use crate::common::{role, unique_name};
use crate::{identify, next, numbered};

fn ordered() -> Config {
    Config::new().ordered_channel(true)
}

#[test]
fn a_message_is_not_overtaken_by_one_that_another_process_sends_later() {
    let sender = role("sender", |name| {
        let sender = Sender::connect(name).unwrap();
        (300..600).for_each(|number| sender.send(&numbered(0, number)).unwrap());
    });
    let name = unique_name();
    let receiver = Receiver::bind_with(&name, &ordered()).unwrap();
    let own = Sender::connect(&name).unwrap();
    (0..300).for_each(|number| own.send(&numbered(0, number)).unwrap());
    sender.start(&name).succeeds();
    (600..900).for_each(|number| own.send(&numbered(0, number)).unwrap());
    (0..900).for_each(|number| assert_eq!(identify(&next(&receiver)), (0, number)));
}

#[test]
fn receivers_that_race_with_senders_in_turn_see_only_rising_numbers() {
    const COUNT: u64 = 100_000;
    let (sender, receiver) = mpmc::channel_with(&ordered()).unwrap();
    let turn = &Mutex::new(0..COUNT);
    let receive = || {
        let numbers =
            receiver.iter().map(|it| u64::from_le_bytes(it.unwrap()[..].try_into().unwrap()));
        let numbers: Vec<_> = numbers.collect();
        assert!(numbers.is_sorted());
        numbers.len()
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            let senders = [(); 3].map(|()| sender.reopen().unwrap());
            scope.spawn(move || {
                for sender in senders.iter().cycle() {
                    let mut turn = turn.lock().unwrap();
                    let Some(number) = turn.next() else { return };
                    sender.send(&number.to_le_bytes()).unwrap();
                }
            });
        }
        drop(sender);
        let other = scope.spawn(receive);
        assert_eq!(receive() + other.join().unwrap(), COUNT as usize);
    });
}
