//! The check of types: which pairs match, and what the error says of those that do not.
#![allow(dead_code, reason = "most of these types are only traced")]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fastbox::Buf;
use fastbox::ErrorKind::{TypeMismatch, WouldBlock};
use fastbox::typed::{Fd, Link, Listener};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::common::*;

/// What a sender of `S` and a receiver of `R` each get when they meet.
fn meet<S: DeserializeOwned, R: DeserializeOwned>() -> [fastbox::Result<()>; 2] {
    let (one, other) = UnixStream::pair().unwrap();
    let receiver = std::thread::spawn(|| Link::<(), R>::from_socket_checked(other).map(drop));
    [Link::<S, ()>::from_socket_checked(one).map(drop), receiver.join().unwrap()]
}

#[track_caller]
fn same<S: DeserializeOwned, R: DeserializeOwned>() {
    for outcome in meet::<S, R>() {
        outcome.unwrap();
    }
}

/// The words are those of the sender's error.
#[track_caller]
fn differ<S: DeserializeOwned, R: DeserializeOwned>(words: &[&str]) {
    let [sender, receiver] = meet::<S, R>();
    fails(sender, TypeMismatch, words);
    fails(receiver, TypeMismatch, &["this side receives"]);
}

#[test]
fn both_sides_learn_of_a_mismatch_and_the_listener_goes_on() {
    let client = role("client", |name| {
        let words = ["sends i64", "receives u64", "this side has i64 and the peer has u64"];
        fails(Link::<i64, ()>::connect_checked(name), TypeMismatch, &words);
        fails(Link::<u64, u8>::connect_checked(name), TypeMismatch, &["receives u8", "sends ()"]);
        Link::<u64, ()>::connect_checked(name).unwrap().send(&21).unwrap();
    });
    let name = unique_name();
    let listener = Listener::<(), u64>::bind_checked(&name).unwrap();
    let child = client.start(&name);
    fails(listener.accept(), TypeMismatch, &["this side has u64 and the peer has i64"]);
    fails(listener.accept(), TypeMismatch, &["sends ()", "receives u8"]);
    assert_eq!(listener.accept().unwrap().recv().unwrap(), 21);
    child.succeeds();
}

#[test]
fn a_child_is_checked() {
    let echo = role("echo", |_| {
        if let Ok(mut link) = Link::<u32>::from_parent_checked() {
            let number = link.recv().unwrap();
            link.send(&number).unwrap();
        }
    });
    fails(Link::<i32>::spawn_checked(echo.command("")), TypeMismatch, &["child", "i32", "u32"]);
    let (mut link, child) = Link::<u32>::spawn_checked(echo.command("")).unwrap();
    link.send(&7).unwrap();
    assert_eq!(link.recv().unwrap(), 7);
    Process(child).succeeds();
}

#[test]
fn a_peer_that_does_not_check_passes_and_receives_nothing_extra() {
    let client = role("client", |name| {
        let mut link = Link::<u8, i64>::connect_checked(name).unwrap();
        assert_eq!(link.recv().unwrap(), 21);
        link.send(&7).unwrap();
    });
    let name = unique_name();
    let listener = fastbox::Listener::bind(&name).unwrap();
    let child = client.start(&name);
    let mut plain = listener.accept().unwrap();
    assert_eq!(kind(plain.try_recv()), WouldBlock);
    plain.send(&[42]).unwrap();
    assert_eq!(*plain.recv().unwrap(), [7]);
    child.succeeds();
}

#[derive(Deserialize)]
struct Point<T> {
    x: T,
    y: T,
}

#[derive(Deserialize)]
enum Job<T> {
    Rest,
    Pair(u8, String),
    Draw { layers: BTreeMap<String, Vec<Option<Point<T>>>> },
}

#[test]
fn the_error_gives_the_path_and_both_types() {
    differ::<Job<f32>, Job<f64>>(&[
        "`Job<f32>::Draw.layers[_].value[_]::Some.x`",
        "this side has f32 and the peer has f64",
    ]);
    differ::<(Vec<i8>, i8), (Vec<u8>, u8)>(&["`(Vec<i8>, i8).0[_]`"]);
    differ::<Vec<u8>, String>(&["has Vec<u8> and the peer has String"]);
    differ::<Option<u8>, u8>(&["has Option<u8> and the peer has u8"]);
    differ::<u32, u64>(&["u32", "u64"]);
    differ::<HashMap<u8, u8>, HashMap<i8, u8>>(&["[_].key`"]);
    differ::<[[u8; 32]; 32], [[u8; 32]; 31]>(&["field `31.0` (u8)", "no further field"]);
}

#[test]
fn names_and_grouping_do_not_count() {
    #[derive(Deserialize)]
    struct Metres(u32);
    #[derive(Deserialize)]
    struct Size {
        width: Metres,
        #[serde(skip)]
        cache: String,
        height: Box<NonZeroU32>,
    }
    #[derive(Deserialize)]
    enum Maybe {
        Nothing {},
        Just { size: Size },
    }
    same::<Point<u32>, Size>();
    same::<Size, [u32; 2]>();
    same::<(Point<u32>, (), u8), (u32, (u32, u8))>();
    same::<Option<Point<u32>>, Maybe>();
    same::<HashMap<u8, String>, Vec<(u8, PathBuf)>>();
    same::<HashSet<usize>, Box<[u64]>>();
    same::<std::ffi::CString, Vec<u8>>();
}

#[test]
fn fields_and_variants_that_are_added_or_reordered_differ() {
    #[derive(Deserialize)]
    struct Swapped {
        y: u8,
        x: u8,
    }
    #[derive(Deserialize)]
    struct Longer {
        x: u8,
        y: u8,
        z: u8,
    }
    #[derive(Deserialize)]
    enum Switch {
        On,
        Off,
    }
    #[derive(Deserialize)]
    enum Reversed {
        Off,
        On,
    }
    #[derive(Deserialize)]
    enum Dimmer {
        On,
        Off,
        Half(f32),
    }
    differ::<Point<u8>, Swapped>(&["has the field `x` (u8) and the peer has the field `y` (u8)"]);
    differ::<Point<u8>, Longer>(&["has no further field and the peer has the field `z` (u8)"]);
    differ::<Switch, Reversed>(&["has the variant `On` and the peer has the variant `Off`"]);
    differ::<Dimmer, Switch>(&["has the variant `Half` (f32) and the peer has no further variant"]);
}

#[test]
fn recursive_types_are_traced_to_their_last_variant() {
    #[derive(Deserialize)]
    enum Expression<T> {
        Sum(Box<Expression<T>>, Box<Expression<T>>, T),
        Block(Box<Statement<T>>),
        Zero,
    }
    #[derive(Deserialize)]
    enum Statement<T> {
        Both(Box<Statement<T>>, Box<Statement<T>>),
        Print(Expression<T>),
    }
    #[derive(Deserialize)]
    struct List<T>(Option<Box<List<T>>>, T);
    #[derive(Deserialize)]
    struct Unrolled(Option<Box<(Option<Box<Unrolled>>, u8)>>, u8);
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Forest<T>(Vec<(Forest<T>, Forest<T>, T)>);
    #[derive(Deserialize)]
    struct Endless<T>(Box<Endless<T>>, T);
    same::<Expression<u8>, Expression<(u8,)>>();
    differ::<Expression<u8>, Expression<i8>>(&["::Sum.2`"]);
    differ::<Statement<u8>, Statement<i8>>(&["::Print::Sum.2`"]);
    same::<List<u8>, Unrolled>();
    differ::<List<i8>, Unrolled>(&["i8", "u8"]);
    differ::<Forest<u8>, Forest<i8>>(&["[_].2`"]);
    same::<Endless<u8>, Endless<i8>>();
}

#[test]
fn the_standard_librarys_types_are_traced_through() {
    type Many<T> = (Duration, SystemTime, SocketAddr, Result<char, i128>, std::ops::Range<u8>, T);
    differ::<Many<u8>, Many<i8>>(&[".5`"]);
}

#[test]
fn aliases_do_not_count() {
    #[derive(Deserialize)]
    struct Aliased<T> {
        #[serde(alias = "left", alias = "y0")]
        x: u8,
        y: T,
    }
    #[derive(Deserialize)]
    enum Maybe<T> {
        #[serde(alias = "Nil", alias = "Null")]
        None,
        Some(T),
    }
    same::<Aliased<u8>, Point<u8>>();
    differ::<Aliased<i8>, Point<u8>>(&["i8"]);
    same::<Maybe<u8>, Option<u8>>();
    differ::<Maybe<i8>, Option<u8>>(&["i8"]);
}

/// A string that accepts none of the values that are made up for it.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Url;

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.contains("://").then_some(Self).ok_or("no scheme")
    }
}

#[test]
fn a_field_that_validates_hides_no_other_field_of_a_struct() {
    #[derive(Deserialize)]
    enum Request<T> {
        Get { from: Url, via: Url, retries: Vec<T> },
        Nothing,
    }
    same::<Url, String>();
    differ::<Url, u8>(&["String", "u8"]);
    same::<Request<u8>, Request<(u8,)>>();
    differ::<Request<u8>, Request<i8>>(&["::Get.retries[_]`"]);
    differ::<(Request<u8>, u8), (Request<u8>, i8)>(&[".1`"]);
}

#[test]
fn fields_with_functions_of_their_own_are_told_apart() {
    fn read<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<(), D::Error> {
        T::deserialize(from).map(drop)
    }
    #[derive(Deserialize)]
    struct Custom {
        #[serde(deserialize_with = "read::<u8, _>")]
        first: (),
        #[serde(deserialize_with = "read::<String, _>")]
        second: (),
    }
    same::<Custom, (u8, String)>();
    differ::<Custom, (u8, u8)>(&["`Custom.second`"]);
}

#[test]
fn what_cannot_be_traced_passes() {
    struct Panics;
    impl<'de> Deserialize<'de> for Panics {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            panic!("this is expected")
        }
    }
    same::<IgnoredAny, Job<u8>>();
    same::<Panics, u8>();
    same::<(Url, u8, u8), (String, i8)>();
    same::<(u8, Vec<IgnoredAny>), (u8, Vec<String>)>();
    differ::<(Vec<IgnoredAny>, u8), (Vec<String>, i8)>(&[".1`"]);
}

#[test]
fn attachments_have_shapes_of_their_own() {
    same::<(Buf, Fd, u8), (Buf, (Fd, u8))>();
    differ::<Buf, Fd>(&["has Buf and the peer has Fd"]);
    differ::<Buf, Vec<u8>>(&["has Buf and the peer has Vec<u8>"]);
    differ::<(Buf, Fd, u8), (Buf, Fd, i8)>(&[".2`"]);
}

#[test]
fn a_key_that_validates_does_not_hide_its_maps_values() {
    differ::<BTreeMap<Url, u8>, BTreeMap<Url, i8>>(&["[_].value`"]);
}

#[test]
fn an_alias_does_not_count_behind_a_field_that_validates() {
    #[derive(Deserialize)]
    struct Old {
        url: Url,
        x: u8,
        y: u8,
    }
    #[derive(Deserialize)]
    struct New<T> {
        #[serde(alias = "url")]
        address: Url,
        x: u8,
        y: T,
    }
    same::<Old, New<u8>>();
    differ::<Old, New<i8>>(&["`Old.y`"]);
}
