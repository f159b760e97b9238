//! Rate quotas and their text form.

use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use crate::setting::InvalidSetting;

/// The names of each unit, of which the first is written, and its milliseconds.
const UNITS: [(&[&str], u64); 5] = [
    (&["d", "day", "days"], 86_400_000),
    (&["h", "hour", "hours"], 3_600_000),
    (&["min", "m", "minute", "minutes"], 60_000),
    (&["s", "sec", "second", "seconds"], 1000),
    (&["ms"], 1),
];
const LONGEST_PERIOD_MS: u64 = 366 * UNITS[0].1;

/// A number of calls per period, which is also the burst size. It parses from `100/s`, `5/min`, `10/h`, `1000/d` or `3/15min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    calls: NonZeroU32,
    period_ms: u64,
}

impl Quota {
    /// `calls` a second.
    ///
    /// # Panics
    /// If `calls` is zero.
    pub const fn per_second(calls: u32) -> Self {
        Self::per(calls, Duration::from_secs(1))
    }

    /// `calls` a minute.
    ///
    /// # Panics
    /// If `calls` is zero.
    pub const fn per_minute(calls: u32) -> Self {
        Self::per(calls, Duration::from_secs(60))
    }

    /// `calls` an hour.
    ///
    /// # Panics
    /// If `calls` is zero.
    pub const fn per_hour(calls: u32) -> Self {
        Self::per(calls, Duration::from_secs(3600))
    }

    /// `calls` in each `period`, which is counted in whole milliseconds.
    ///
    /// # Panics
    /// If `calls` is zero, or `period` is shorter than a millisecond or longer than a year.
    pub const fn per(calls: u32, period: Duration) -> Self {
        Self::new(calls, period.as_millis())
            .expect("a quota admits at least one call, in a millisecond to a year")
    }

    const fn new(calls: u32, period_ms: u128) -> Option<Self> {
        match NonZeroU32::new(calls) {
            Some(calls) if period_ms > 0 && period_ms <= LONGEST_PERIOD_MS as u128 => Some(Self {
                calls,
                period_ms: period_ms as u64,
            }),
            _ => None,
        }
    }
}

#[cfg(feature = "rate-limit")]
impl Quota {
    /// The burst size.
    pub(crate) fn burst(self) -> NonZeroU32 {
        self.calls
    }

    /// The time to replenish one call.
    pub(crate) fn interval(self) -> Duration {
        Duration::from_nanos((self.period_ms * 1_000_000 / u64::from(self.calls.get())).max(1))
    }

    pub(crate) fn tenfold(self) -> Self {
        Self {
            calls: self
                .calls
                .saturating_mul(NonZeroU32::new(10).expect("ten is not zero")),
            ..self
        }
    }

    /// The faster of two quotas.
    pub(crate) fn or_faster(self, other: Self) -> Self {
        if other.interval() < self.interval() {
            other
        } else {
            self
        }
    }
}

impl FromStr for Quota {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (calls, period) = text.split_once('/')?;
            let (count, unit) = period.split_at(period.find(char::is_alphabetic)?);
            let count: u32 = if count.trim().is_empty() {
                1
            } else {
                count.trim().parse().ok()?
            };
            let (_, ms) = UNITS
                .iter()
                .find(|(names, _)| names.iter().any(|it| it.eq_ignore_ascii_case(unit.trim())))?;
            Self::new(
                calls.trim().parse().ok()?,
                u128::from(count) * u128::from(*ms),
            )
        };
        let fix = "write a whole number above zero and a period of up to a year, such as 100/s, 5/min, 10/h or 3/15min";
        parse().ok_or_else(|| InvalidSetting::new("quota", text, fix))
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (names, ms) = UNITS
            .iter()
            .find(|(_, ms)| self.period_ms.is_multiple_of(*ms))
            .unwrap_or(&UNITS[4]);
        match self.period_ms / ms {
            1 => write!(f, "{}/{}", self.calls, names[0]),
            count => write!(f, "{}/{count}{}", self.calls, names[0]),
        }
    }
}

impl serde::Serialize for Quota {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_ignores_case_and_spaces() {
        assert_eq!(" 5 / Min ".parse(), Ok(Quota::per_minute(5)));
        assert_eq!("10/HOUR".parse::<Quota>().unwrap().to_string(), "10/h");
        for text in ["0/s", "5", "1.5/s", "-1/s", "5/ns", ""] {
            assert!(text.parse::<Quota>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_period_is_written_as_it_is_read() {
        let per = |seconds| Quota::per(3, Duration::from_secs(seconds));
        let quotas = [
            Quota::per_hour(3),
            per(900),
            per(90),
            per(86_400),
            Quota::per(3, Duration::from_millis(1500)),
        ];
        assert_eq!(
            quotas.map(|quota| quota.to_string()),
            ["3/h", "3/15min", "3/90s", "3/d", "3/1500ms"]
        );
        assert_eq!(
            quotas.map(|quota| quota.to_string().parse::<Quota>().unwrap()),
            quotas
        );
        assert_eq!(" 3 / 15 Minutes ".parse(), Ok(per(900)));
        for wrong in ["3/0s", "3/367d", "3/15", "3/-1s", "3/1.5h", "0/s"] {
            assert!(wrong.parse::<Quota>().is_err(), "{wrong}");
        }
    }
}
