//! Authenticates and encrypts messages with Noise (`NNpsk0`), whatever carries the bytes.
//!
//! Each side sends one greeting of [`GREETING_SIZE`] bytes, the executor first; only a holder of
//! the run's key can make or read one. After that come packets: a 2-byte length and a Noise
//! message, whose first byte says whether the next packet continues it.

use std::io::{self, Read};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::{HandshakeState, StatelessTransportState};

pub const GREETING_SIZE: usize = 48;
const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const TAG_SIZE: usize = 16;
const MAX_PART: usize = u16::MAX as usize - TAG_SIZE - 1;
const MAX_MESSAGE: usize = 32 << 20;

pub type Key = [u8; 32];
pub type Greeting = [u8; GREETING_SIZE];

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn noise(key: &Key) -> Result<snow::Builder<'_>, snow::Error> {
    snow::Builder::new(PATTERN.parse()?)
        .prologue(b"hq-tasks")?
        .psk(0, key)
}

fn greet(handshake: &mut HandshakeState) -> io::Result<Greeting> {
    let mut greeting = [0; GREETING_SIZE];
    handshake
        .write_message(&[], &mut greeting)
        .map_err(invalid)?;
    Ok(greeting)
}

fn hear(handshake: &mut HandshakeState, greeting: &Greeting) -> io::Result<()> {
    handshake
        .read_message(greeting, &mut [])
        .map(drop)
        .map_err(|_| invalid("the other side does not have this run's key"))
}

fn split(handshake: HandshakeState) -> io::Result<(Sealer, Opener)> {
    let keys = Arc::new(handshake.into_stateless_transport_mode().map_err(invalid)?);
    Ok((
        Sealer {
            keys: Arc::clone(&keys),
            nonce: 0,
        },
        Opener {
            keys,
            nonce: 0,
            message: Vec::new(),
        },
    ))
}

/// The executor's side: `exchange` sends its greeting and returns the answer.
pub fn call(
    key: &Key,
    exchange: impl FnOnce(&Greeting) -> io::Result<Greeting>,
) -> io::Result<(Sealer, Opener)> {
    let mut handshake = noise(key)
        .and_then(snow::Builder::build_initiator)
        .map_err(invalid)?;
    let answer = exchange(&greet(&mut handshake)?)?;
    hear(&mut handshake, &answer)?;
    split(handshake)
}

/// The coordinator's side: checks a greeting, and returns the one to send back.
pub fn answer(key: &Key, greeting: &Greeting) -> io::Result<(Greeting, Sealer, Opener)> {
    let mut handshake = noise(key)
        .and_then(snow::Builder::build_responder)
        .map_err(invalid)?;
    hear(&mut handshake, greeting)?;
    let answer = greet(&mut handshake)?;
    split(handshake).map(|(sealer, opener)| (answer, sealer, opener))
}

pub struct Sealer {
    keys: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Sealer {
    /// Appends the packets that carry `message`.
    pub fn seal(&mut self, message: &impl Serialize, into: &mut Vec<u8>) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(invalid)?;
        let mut parts = bytes.chunks(MAX_PART).peekable();
        while let Some(part) = parts.next() {
            let plain = [&[u8::from(parts.peek().is_some())], part].concat();
            into.extend(((plain.len() + TAG_SIZE) as u16).to_be_bytes());
            let start = into.len();
            into.resize(start + plain.len() + TAG_SIZE, 0);
            self.keys
                .write_message(self.nonce, &plain, &mut into[start..])
                .map_err(invalid)?;
            self.nonce += 1;
        }
        Ok(())
    }
}

pub struct Opener {
    keys: Arc<StatelessTransportState>,
    nonce: u64,
    message: Vec<u8>,
}

impl Opener {
    /// Takes a packet without its length, and returns the message if that completes one.
    pub fn open<T: DeserializeOwned>(&mut self, packet: &[u8]) -> io::Result<Option<T>> {
        let mut plain = vec![0; packet.len()];
        let length = self
            .keys
            .read_message(self.nonce, packet, &mut plain)
            .map_err(invalid)?;
        self.nonce += 1;
        let (&continues, part) = plain[..length]
            .split_first()
            .ok_or_else(|| invalid("an empty packet"))?;
        if self.message.len() + part.len() > MAX_MESSAGE {
            return Err(invalid("an oversized message"));
        }
        self.message.extend_from_slice(part);
        match continues {
            0 => postcard::from_bytes(&std::mem::take(&mut self.message))
                .map(Some)
                .map_err(invalid),
            _ => Ok(None),
        }
    }

    /// Reads the next message from a blocking source.
    pub fn receive<T: DeserializeOwned>(&mut self, source: &mut impl Read) -> io::Result<T> {
        loop {
            let mut length = [0; 2];
            source.read_exact(&mut length)?;
            let mut packet = vec![0; u16::from_be_bytes(length).into()];
            source.read_exact(&mut packet)?;
            if let Some(message) = self.open(&packet)? {
                return Ok(message);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connect(callers: &Key, answerers: &Key) -> io::Result<(Sealer, Opener)> {
        let mut far_end = None;
        let (sealer, _) = call(callers, |greeting| {
            let (answer, _, opener) = answer(answerers, greeting)?;
            far_end = Some(opener);
            Ok(answer)
        })?;
        Ok((sealer, far_end.unwrap()))
    }

    #[test]
    fn a_long_message_arrives_whole_and_unreadable_on_the_way() {
        let (mut sealer, mut opener) = connect(&[1; 32], &[1; 32]).unwrap();
        let (message, mut wire) = ("secret ".repeat(30_000), Vec::new());
        sealer.seal(&message, &mut wire).unwrap();
        assert!(!wire.windows(6).any(|window| window == b"secret"));
        assert_eq!(
            opener.receive::<String>(&mut wire.as_slice()).unwrap(),
            message
        );
        assert!(
            opener.receive::<String>(&mut wire.as_slice()).is_err(),
            "a replay was accepted"
        );
    }

    #[test]
    fn another_key_gets_no_answer() {
        let error = connect(&[1; 32], &[2; 32]).err().unwrap();
        assert!(error.to_string().contains("this run's key"));
    }
}
