//! A command-line parser for values that may hold a secret.

use std::{ffi::OsStr, marker::PhantomData, str::FromStr};

use super::values::Invalid;

/// Unlike clap's own parsers, this does not quote the value in its error.
#[derive(Clone)]
pub(crate) struct Unquoted<T>(PhantomData<fn() -> T>);

impl<T> Unquoted<T> {
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: FromStr<Err = Invalid> + Clone + Send + Sync + 'static> clap::builder::TypedValueParser
    for Unquoted<T>
{
    type Value = T;

    fn parse_ref(
        &self,
        _: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        value.to_string_lossy().parse().map_err(|error| {
            let flag = flag.map(ToString::to_string).unwrap_or_default();
            clap::Error::raw(
                clap::error::ErrorKind::ValueValidation,
                format!("invalid value for '{flag}': {error}\n"),
            )
        })
    }
}
