//! Sets of rights. They are written out here so that no other crate's types are in the interface.

/// Defines a public set of bits, with the named members.
macro_rules! flags {
    ($(#[$doc:meta])* $type:ident { $($(#[$member_doc:meta])* $member:ident = $bit:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $type(u8);

        impl $type {
            $($(#[$member_doc])* pub const $member: Self = Self($bit);)+

            /// No right, which is also the default.
            pub const fn empty() -> Self {
                Self(0)
            }

            /// Every right.
            pub const fn all() -> Self {
                Self($($bit)|+)
            }

            /// Whether it has all of `other`.
            #[inline]
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// The same as `|`, for constants.
            #[inline]
            #[must_use]
            pub const fn union(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }

            /// The set as a number, for foreign code.
            pub const fn to_bits(self) -> u32 {
                self.0 as u32
            }

            /// The reverse of [`to_bits`](Self::to_bits), or `None` if a bit names no right.
            pub const fn from_bits(bits: u32) -> Option<Self> {
                if bits & !Self::all().to_bits() == 0 { Some(Self(bits as u8)) } else { None }
            }
        }

        impl std::ops::BitOr for $type {
            type Output = Self;

            #[inline]
            fn bitor(self, other: Self) -> Self {
                self.union(other)
            }
        }

        impl std::ops::BitOrAssign for $type {
            fn bitor_assign(&mut self, other: Self) {
                *self = self.union(other);
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let names: Vec<&str> = [$((Self::$member, stringify!($member))),+]
                    .into_iter()
                    .filter_map(|(member, name)| self.contains(member).then_some(name))
                    .collect();
                write!(f, "{}({})", stringify!($type), names.join(" | "))
            }
        }
    };
}
pub(crate) use flags;
