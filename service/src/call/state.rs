//! What the handlers of one server share.

use std::{any::type_name, ops::Deref, sync::Arc};

use http::Extensions;

use super::{Call, Error, InvalidDefinition};

/// As a handler's first parameter, the value of this type that [`Server::state`](crate::Server::state) was given.
#[derive(Debug)]
pub struct State<S>(pub Arc<S>);

impl<S> Clone for State<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S> Deref for State<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

/// One value of each type.
#[derive(Debug, Default)]
pub(crate) struct States(Extensions);

/// A type of state that a handler asks for.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    name: &'static str,
    is_in: fn(&States) -> bool,
}

impl Need {
    pub(crate) fn of<S: Send + Sync + 'static>() -> Self {
        Self {
            name: type_name::<S>(),
            is_in: |states| states.get::<S>().is_some(),
        }
    }

    fn unmet(self) -> String {
        format!(
            "a state of the type {}; give the server one with Server::state, or take arguments and the Call by value",
            self.name
        )
    }
}

impl States {
    pub(crate) fn insert<S: Send + Sync + 'static>(
        &mut self,
        state: S,
    ) -> Result<(), InvalidDefinition> {
        let twice = |_| {
            InvalidDefinition(format!(
                "two states have the type {}; wrap each in its own",
                type_name::<S>()
            ))
        };
        self.0
            .insert(Arc::new(state))
            .map(twice)
            .map_or(Ok(()), Err)
    }

    /// A value that the program shares with others was given as an `Arc`, and is found under both types.
    fn get<S: Send + Sync + 'static>(&self) -> Option<Arc<S>> {
        self.0
            .get::<Arc<S>>()
            .or_else(|| self.0.get::<Arc<Arc<S>>>().map(|shared| &**shared))
            .cloned()
    }

    pub(crate) fn check(&self, handler: &str, need: Option<Need>) -> Result<(), InvalidDefinition> {
        match need.filter(|need| !(need.is_in)(self)) {
            Some(need) => Err(InvalidDefinition(format!(
                "the handler of {handler:?} asks for {}",
                need.unmet()
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn lend_to(self: &Arc<Self>, call: &Call) {
        if !self.0.is_empty() {
            *call.0.states.lock() = Some(Arc::clone(self));
        }
    }
}

impl Call {
    /// The server's [state](crate::Server::state) of this type, for a completer or a predicate.
    ///
    /// # Errors
    /// If the server has none.
    pub fn state<S: Send + Sync + 'static>(&self) -> Result<Arc<S>, Error> {
        let state = self
            .0
            .states
            .lock()
            .as_ref()
            .and_then(|states| states.get());
        state.ok_or_else(|| {
            Error::failure(format!("The handler lacks {}.", Need::of::<S>().unmet()))
        })
    }
}
