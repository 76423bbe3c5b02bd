//! Public structs whose fields users can read but not set, so that later releases can add more.

/// Defines such a struct, with a method of the same name for each field.
macro_rules! getters {
    ($(#[$attribute:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* $visibility:vis $field:ident: $type:ty,)+
    }) => {
        $(#[$attribute])*
        pub struct $name {
            $($visibility $field: $type,)+
        }

        impl $name {
            $($(#[$doc])* pub fn $field(&self) -> $type {
                self.$field
            })+
        }
    };
}
pub(crate) use getters;
