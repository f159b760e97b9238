//! Which clients may have caused a message that names no call.

/// The key of a call's session, if it has one, and the key of the call.
pub(super) type CallKey = (Option<u128>, usize);

/// A set of candidates, reduced to what routing needs of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Origin {
    /// There is no candidate.
    #[default]
    None,
    /// All candidates belong to the session with this key.
    Session(u128),
    /// The only candidate is the running call with this key, which has no session.
    Call(usize),
    /// Anything else. Two calls with no session may be of two clients, however alike they are.
    Ambiguous,
}

impl Origin {
    pub(super) fn from_running_call((session, call): CallKey) -> Self {
        session.map_or(Self::Call(call), Self::Session)
    }

    /// For a call that no longer has a stream. Only a session outlives that.
    pub(super) fn from_session(session: Option<u128>) -> Self {
        session.map_or(Self::Ambiguous, Self::Session)
    }

    pub(super) fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, origin) | (origin, Self::None) => origin,
            _ if self == other => self,
            _ => Self::Ambiguous,
        }
    }
}

impl FromIterator<Self> for Origin {
    fn from_iter<I: IntoIterator<Item = Self>>(candidates: I) -> Self {
        let mut origin = Self::None;
        for candidate in candidates {
            origin = origin.union(candidate);
            if origin == Self::Ambiguous {
                break;
            }
        }
        origin
    }
}

#[cfg(test)]
mod tests {
    use super::{Origin::*, *};

    #[test]
    fn is_certain_only_for_one_session_or_one_call() {
        let cases: [(&[Origin], Origin); 6] = [
            (&[], None),
            (&[Session(1), None, Session(1)], Session(1)),
            (&[Call(1)], Call(1)),
            (&[Session(1), Session(2)], Ambiguous),
            (&[Call(1), Call(2)], Ambiguous),
            (&[Call(1), Origin::from_session(Option::None)], Ambiguous),
        ];
        for (candidates, expected) in cases {
            assert_eq!(candidates.iter().copied().collect::<Origin>(), expected);
        }
    }
}
