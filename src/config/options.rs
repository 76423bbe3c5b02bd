//! The macro that turns the list of options into types, so that each option is written down once.

/// Defines `Config` with a field and a setter for each option, and `Options` with its final value.
///
/// An entry is the setter's signature, then `=>` and the type of the final value. An option that
/// can come from a variable also names the method of `Sources` that reads and checks it, with that
/// method's further arguments, such as the default. The fields that are listed in the struct itself
/// get no setter.
macro_rules! options {
    (
        $(#[$config_doc:meta])* pub struct Config {$(
            $(#[$field_doc:meta])* $field:ident: $field_type:ty,
        )+}
        from_code_or_variable {$(
            $(#[$doc:meta])* pub fn $name:ident(mut self, $value:ident: $type:ty)
                => $final:ty = $source:ident($($argument:expr),*);
        )+}
        from_code {$(
            $(#[$plain_doc:meta])* pub fn $plain:ident(mut self, $plain_value:ident: $plain_type:ty)
                => $plain_final:ty;
        )+}
    ) => {
        $(#[$config_doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[must_use]
        pub struct Config {
            $($name: Option<$type>,)+
            $($plain: $plain_final,)+
            $($field: $field_type,)+
        }

        impl Config {
            $($(#[$doc])* pub fn $name(self, $value: $type) -> Self {
                Self { $name: Some($value), ..self }
            })+

            $($(#[$plain_doc])* pub fn $plain(self, $plain_value: $plain_type) -> Self {
                Self { $plain: $plain_value.into(), ..self }
            })+
        }

        /// A [`Config`] with its variables read, its defaults filled in and its values checked.
        #[derive(Clone, Debug)]
        pub(crate) struct Options {
            $(pub(crate) $name: $final,)+
            $(pub(crate) $plain: $plain_final,)+
            $($(#[$field_doc])* pub(crate) $field: $field_type,)+
        }

        impl Options {
            fn new(config: &Config, sources: &mut Sources<'_>) -> Result<Self> {
                Ok(Self {
                    $($name: sources.$source(stringify!($name), config.$name, $($argument),*)?,)+
                    $($plain: config.$plain,)+
                    $($field: config.$field.clone(),)+
                })
            }
        }
    };
}
pub(super) use options;
