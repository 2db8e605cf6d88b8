//! Numbers with a fraction, such as Vyper's `decimal`. The ABI encodes one as a scaled integer.

use alloy_json_abi::Param;

/// The integer type that encodes `spelled`, and its decimal places. Both may be arrays.
pub(super) fn split(spelled: &str) -> Option<(String, usize)> {
    let (sign, sizes) = spelled.split_once("fixed")?;
    let (sizes, arrays) = sizes.split_at(sizes.find('[').unwrap_or(sizes.len()));
    let (bits, places) = sizes.split_once('x')?;
    let places = places.parse().ok().filter(|places| (1..=80).contains(places))?;
    Some((format!("{sign}int{bits}{arrays}"), places))
}

/// Replaces each such type by its integer. Returns whether there was any.
pub(super) fn to_integers(spelled: &mut String, fields: &mut [Param]) -> bool {
    let mut has_any = split(spelled).map(|(integer, _)| *spelled = integer).is_some();
    for field in fields {
        has_any |= to_integers(&mut field.ty, &mut field.components);
    }
    has_any
}

/// The shortest spelling of an integer that is scaled by `places`.
pub(super) fn format(integer: &str, places: usize) -> String {
    let (sign, digits) = integer.split_at(usize::from(integer.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{whole}.{fraction}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// The scaled integer for `text`; `None` if that has too many places.
pub(super) fn scale(text: &str, places: usize) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    (fraction.len() <= places).then(|| format!("{whole}{fraction:0<places$}"))
}
