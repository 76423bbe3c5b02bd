//! Random calls on a link with tiny rings and on a pool, against simple models.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::rc::Rc;
use std::time::Duration;

use fastbox::{Buf, BufMut, Config, ErrorKind, Link, Message, Pool, Receiver, Result, Sender};
use proptest::prelude::*;

use crate::cases::seeded;
use crate::common::system::Watcher;
use crate::common::{frozen, kind, pattern};

const NOW: Duration = Duration::ZERO;

#[derive(Clone, Copy, Debug)]
enum Form {
    Bytes,
    Pieces,
    Lent,
    LentWithHeader,
    Reserved,
}

#[derive(Clone, Debug)]
enum Call {
    Send { form: Form, len: usize, cut: usize },
    Abandon(usize),
    Keep,
    ReadInPlace,
    ReceiveInto(usize),
    DropOldest,
}

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..70usize, 3 => 70..600usize, 1 => 600..6000usize]
}

fn call() -> impl Strategy<Value = Call> {
    let forms = [Form::Bytes, Form::Pieces, Form::Lent, Form::LentWithHeader, Form::Reserved];
    let send = (prop::sample::select(forms.to_vec()), length(), 0..200usize);
    prop_oneof![
        8 => send.prop_map(|(form, len, cut)| Call::Send { form, len, cut: cut.min(len) }),
        1 => length().prop_map(Call::Abandon),
        2 => Just(Call::Keep),
        3 => Just(Call::ReadInPlace),
        3 => length().prop_map(Call::ReceiveInto),
        1 => Just(Call::DropOldest),
    ]
}

fn send(
    sender: &mut Sender,
    pool: &Pool,
    form: Form,
    tag: u8,
    bytes: &[u8],
    cut: usize,
) -> Result<()> {
    let (front, back) = bytes.split_at(cut);
    match form {
        Form::Bytes => sender.try_send((tag, bytes)),
        Form::Pieces => sender.try_send((tag, &[IoSlice::new(front), IoSlice::new(back)])),
        Form::Lent => sender.try_send((tag, &frozen(pool, bytes))),
        Form::LentWithHeader => sender.try_send((tag, (front, &frozen(pool, bytes).slice(cut..)))),
        Form::Reserved => {
            let mut place = sender.reserve_timeout(bytes.len() + cut, NOW)?;
            place.fill(0xff);
            place.truncate(bytes.len());
            place.copy_from_slice(bytes);
            place.set_tag(tag);
            place.commit()
        }
    }
}

fn whole(message: &Message) -> (u8, Vec<u8>) {
    (message.tag(), [message.header(), message].concat())
}

/// A send to a receiver that has had all there is. At most, that still has to follow a detour.
fn insist(
    sender: &mut Sender,
    receiver: &mut Receiver,
    mut send: impl FnMut(&mut Sender) -> Result<()>,
) {
    let watcher = Watcher::new(&*sender, Watcher::TRIGGERS[0]);
    for _ in 0..4 {
        if send(sender).is_ok() {
            return;
        }
        let sleeps = sender.arm();
        assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
        assert!(!sleeps || watcher.is_readable(), "the sender would sleep for ever");
    }
    panic!("an empty link takes no message");
}

fn run_link(config: &Config, calls: Vec<Call>) {
    let ((left, right), pool) = (Link::pair_with(config).unwrap(), Pool::new().unwrap());
    let ((mut sender, _), (_, mut receiver)) = (left.split(), right.split());
    let (mut queue, mut kept) = (VecDeque::new(), VecDeque::new());
    for (seed, call) in (0..).zip(calls) {
        match call {
            Call::Send { form, len, cut } => {
                let (tag, bytes) = (seed as u8, pattern(seed, len));
                let attempt = |sender: &mut Sender| send(sender, &pool, form, tag, &bytes, cut);
                if queue.is_empty() {
                    insist(&mut sender, &mut receiver, attempt);
                } else if let Err(error) = attempt(&mut sender) {
                    assert_eq!(error.kind(), ErrorKind::WouldBlock);
                    continue;
                }
                queue.push_back((tag, bytes));
            }
            Call::Abandon(len) => {
                drop(sender.reserve_timeout(len, NOW).map(|mut it| it.fill(0xff)))
            }
            Call::DropOldest => drop(kept.pop_front()),
            _ if queue.is_empty() => assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock),
            Call::Keep => {
                kept.push_back((receiver.try_recv().unwrap(), queue.pop_front().unwrap()))
            }
            Call::ReadInPlace => {
                let read =
                    receiver.recv_with_timeout(NOW, |it| (it.tag(), [it.header(), &it].concat()));
                assert_eq!(read.ok(), queue.pop_front());
            }
            Call::ReceiveInto(room) => {
                let (mut buffer, len) = (vec![0; room], queue[0].1.len());
                assert!(!receiver.arm() && receiver.peek().unwrap().len() == len);
                match receiver.recv_into(&mut buffer) {
                    Ok(len) => assert_eq!(buffer[..len], queue.pop_front().unwrap().1),
                    Err(error) => assert!(room < len && error.needed() == Some(len)),
                }
            }
        }
    }
    drop(sender);
    queue.into_iter().for_each(|sent| assert_eq!(whole(&receiver.try_recv().unwrap()), sent));
    assert_eq!(kind(receiver.try_recv()), ErrorKind::Closed);
    kept.into_iter().for_each(|(message, sent)| assert_eq!(whole(&message), sent));
    assert_eq!(pool.stats().buffers(), 0);
}

#[derive(Clone, Debug)]
enum PoolCall {
    Alloc { len: usize, align: usize },
    Resize(usize),
    Share,
    Lend,
    Drop,
    Trim,
}

fn pool_call() -> impl Strategy<Value = PoolCall> {
    let len = || prop_oneof![0..200usize, 200..20_000usize, 20_000..70_000usize];
    prop_oneof![
        6 => (len(), 0..15u32).prop_map(|(len, shift)| PoolCall::Alloc { len, align: 1 << shift }),
        4 => len().prop_map(PoolCall::Resize),
        2 => Just(PoolCall::Share),
        2 => Just(PoolCall::Lend),
        7 => Just(PoolCall::Drop),
        1 => Just(PoolCall::Trim),
    ]
}

enum Holder {
    Writer(BufMut),
    Sharer(Buf),
    Borrower(Message),
}

impl Holder {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Writer(buffer) => buffer,
            Self::Sharer(buffer) => buffer,
            Self::Borrower(message) => message,
        }
    }
}

fn cost(len: usize) -> usize {
    len.max(1).next_multiple_of(64)
}

/// In the model a buffer is its contents, which its holders share.
fn run_pool(limit: usize, calls: Vec<(prop::sample::Index, PoolCall)>) {
    let pool = Pool::new_with(&Config::new().pool_limit(limit).timeout(NOW)).unwrap();
    let (mut lender, mut borrower) = Link::pair().unwrap();
    let (mut holders, mut in_use) = (Vec::<(Holder, Rc<Vec<u8>>)>::new(), 0);
    for (seed, (index, call)) in (0..).zip(calls) {
        let chosen = (!holders.is_empty()).then(|| index.index(holders.len()));
        let mut chosen = || chosen.map(|index| holders.swap_remove(index));
        let mut written = |mut buffer: BufMut| {
            let contents = pattern(seed, buffer.len());
            buffer.copy_from_slice(&contents);
            (Holder::Writer(buffer), Rc::new(contents))
        };
        let new: Vec<_> = match call {
            PoolCall::Alloc { len, align } => {
                let buffer = pool.alloc_aligned(len, align).ok();
                assert_eq!(buffer.is_some(), in_use + cost(len) <= limit);
                assert!(buffer.iter().all(|it| it.as_ptr().addr().is_multiple_of(align.max(64))));
                buffer.map(&mut written).into_iter().collect()
            }
            PoolCall::Trim => {
                pool.trim();
                vec![]
            }
            call => match (call, chosen()) {
                (PoolCall::Resize(len), Some((Holder::Writer(mut buffer), old))) => {
                    let fits = in_use - cost(old.len()) + cost(len) <= limit;
                    assert_eq!(buffer.resize(len).is_ok(), fits);
                    assert_eq!(buffer.len(), if fits { len } else { old.len() });
                    assert!(buffer[..len.min(old.len())] == old[..len.min(old.len())]);
                    vec![written(buffer)]
                }
                (PoolCall::Share | PoolCall::Lend, Some((Holder::Writer(buffer), contents))) => {
                    vec![(Holder::Sharer(buffer.freeze()), contents)]
                }
                (
                    call @ (PoolCall::Share | PoolCall::Lend),
                    Some((Holder::Sharer(buffer), contents)),
                ) => {
                    // A short buffer would be copied.
                    let second = if matches!(call, PoolCall::Lend) && buffer.len() > 1000 {
                        lender
                            .send(&buffer)
                            .and_then(|()| borrower.recv())
                            .map(Holder::Borrower)
                            .unwrap()
                    } else {
                        Holder::Sharer(buffer.slice(..))
                    };
                    vec![(Holder::Sharer(buffer), contents.clone()), (second, contents)]
                }
                (PoolCall::Drop, _) => vec![],
                (_, unchanged) => unchanged.into_iter().collect(),
            },
        };
        holders.extend(new);
        assert!(holders.iter().all(|(holder, contents)| holder.bytes() == &contents[..]));
        let mut buffers: Vec<_> =
            holders.iter().map(|(_, it)| (Rc::as_ptr(it), cost(it.len()))).collect();
        buffers.sort_unstable();
        buffers.dedup();
        in_use = buffers.iter().map(|(_, cost)| cost).sum();
        // Asking sweeps the ledgers, which the pool must also do unasked.
        if seed % 8 == 0 {
            assert_eq!((pool.stats().buffers(), pool.stats().in_use()), (buffers.len(), in_use));
        }
    }
    drop(holders);
    pool.trim();
    assert_eq!(pool.stats().capacity(), 0);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_link_is_a_queue(
        rings in (8..20usize, prop_oneof![Just(0), 0..100usize]),
        loans in (0..5000usize, 0..4usize),
        calls in prop::collection::vec(call(), 0..400),
    ) {
        let config = Config::new().fastbox_size(64 * rings.0).fifo_size(64 * (rings.0 + rings.1));
        run_link(&config.max_lent_bytes(loans.0).max_held_loans(loans.1), calls);
    }

    #[test]
    fn a_pool_keeps_its_buffers_apart_and_its_books_right(
        lines in 1..4000usize,
        calls in prop::collection::vec((any::<prop::sample::Index>(), pool_call()), 0..150),
    ) {
        run_pool(64 * lines, calls);
    }
}
