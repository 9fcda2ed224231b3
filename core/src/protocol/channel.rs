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
const LENGTH_SIZE: usize = 2;
const READ_SIZE: usize = 8 << 10;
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

fn check_greeting(handshake: &mut HandshakeState, greeting: &Greeting) -> io::Result<()> {
    handshake
        .read_message(greeting, &mut [])
        .map(drop)
        .map_err(|_| invalid("the other side does not have this run's key"))
}

fn split(handshake: HandshakeState) -> io::Result<(Sealer, Opener)> {
    let keys = Arc::new(handshake.into_stateless_transport_mode().map_err(invalid)?);
    let sealer = Sealer {
        keys: Arc::clone(&keys),
        nonce: 0,
    };
    let opener = Opener {
        keys,
        nonce: 0,
        received: Vec::new(),
        consumed: 0,
        message: Vec::new(),
    };
    Ok((sealer, opener))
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
    check_greeting(&mut handshake, &answer)?;
    split(handshake)
}

/// The coordinator's side: checks a greeting, and returns the one to send back.
pub fn answer(key: &Key, greeting: &Greeting) -> io::Result<(Greeting, Sealer, Opener)> {
    let mut handshake = noise(key)
        .and_then(snow::Builder::build_responder)
        .map_err(invalid)?;
    check_greeting(&mut handshake, greeting)?;
    let answer = greet(&mut handshake)?;
    let (sealer, opener) = split(handshake)?;
    Ok((answer, sealer, opener))
}

/// A message before it is sealed. So it takes far less memory in a queue.
pub struct Encoded(Box<[u8]>);

impl Encoded {
    pub fn new(message: &impl Serialize) -> io::Result<Self> {
        Ok(Self(postcard::to_stdvec(message).map_err(invalid)?.into()))
    }
}

/// Turns messages into the bytes to send.
pub struct Sealer {
    keys: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Sealer {
    /// Appends the packets that carry `message`.
    pub fn seal(&mut self, message: &impl Serialize, into: &mut Vec<u8>) -> io::Result<()> {
        self.seal_encoded(&Encoded::new(message)?, into)
    }

    pub fn seal_encoded(&mut self, message: &Encoded, into: &mut Vec<u8>) -> io::Result<()> {
        let mut parts = message.0.chunks(MAX_PART).peekable();
        while let Some(part) = parts.next() {
            let continues = u8::from(parts.peek().is_some());
            let plain = [&[continues], part].concat();
            let packet_size = plain.len() + TAG_SIZE;
            into.extend((packet_size as u16).to_be_bytes());

            let start = into.len();
            into.resize(start + packet_size, 0);
            self.keys
                .write_message(self.nonce, &plain, &mut into[start..])
                .map_err(invalid)?;
            self.nonce += 1;
        }
        Ok(())
    }
}

/// Turns the bytes that arrive into messages.
///
/// Pass each piece of the stream to [`Self::feed`], then call [`Self::next_message`] until it
/// returns `None`. Used in that way, it holds at most one piece, one packet and one message.
pub struct Opener {
    keys: Arc<StatelessTransportState>,
    nonce: u64,
    /// Bytes from the stream, of which the first `consumed` have been opened.
    received: Vec<u8>,
    consumed: usize,
    /// The parts of a message whose last packet has not come yet.
    message: Vec<u8>,
}

impl Opener {
    /// Takes the next bytes of the stream, which may end anywhere.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.received.drain(..self.consumed);
        self.consumed = 0;
        self.received.extend_from_slice(bytes);
    }

    /// The next message, if all of it has been fed. After an error the stream is unusable.
    pub fn next_message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        while let Some(packet) = self.next_packet() {
            if let Some(message) = self.open(&packet)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    fn next_packet(&mut self) -> Option<Vec<u8>> {
        let (length, rest) = self.received[self.consumed..].split_first_chunk::<LENGTH_SIZE>()?;
        let packet = rest.get(..usize::from(u16::from_be_bytes(*length)))?;
        self.consumed += LENGTH_SIZE + packet.len();
        Some(packet.to_vec())
    }

    /// Takes a packet without its length, and returns the message if that completes one.
    fn open<T: DeserializeOwned>(&mut self, packet: &[u8]) -> io::Result<Option<T>> {
        let mut plain = vec![0; packet.len()];
        let length = self
            .keys
            .read_message(self.nonce, packet, &mut plain)
            .map_err(invalid)?;
        self.nonce += 1;
        let Some((&continues, part)) = plain[..length].split_first() else {
            return Err(invalid("an empty packet"));
        };
        if self.message.len() + part.len() > MAX_MESSAGE {
            return Err(invalid("an oversized message"));
        }
        self.message.extend_from_slice(part);
        if continues != 0 {
            return Ok(None);
        }
        let message = std::mem::take(&mut self.message);
        postcard::from_bytes(&message).map(Some).map_err(invalid)
    }

    /// Reads the next message from a blocking source. A read that times out loses nothing, so the
    /// call may be repeated.
    pub fn receive<T: DeserializeOwned>(&mut self, source: &mut impl Read) -> io::Result<T> {
        let mut piece = [0; READ_SIZE];
        loop {
            if let Some(message) = self.next_message()? {
                return Ok(message);
            }
            match source.read(&mut piece) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.feed(&piece[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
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
        let message = "secret ".repeat(30_000);
        let mut wire = Vec::new();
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
    fn the_stream_may_arrive_in_pieces_of_any_size() {
        let messages = ["a".to_owned(), "b".repeat(70_000), "c".to_owned()];
        for size in [1, 2, 3, 1000, 100_000] {
            let (mut sealer, mut opener) = connect(&[1; 32], &[1; 32]).unwrap();
            let mut wire = Vec::new();
            for message in &messages {
                sealer.seal(message, &mut wire).unwrap();
            }
            let mut arrived = Vec::new();
            for piece in wire.chunks(size) {
                opener.feed(piece);
                while let Some(message) = opener.next_message::<String>().unwrap() {
                    arrived.push(message);
                }
            }
            assert_eq!(arrived, messages);
        }
    }

    #[test]
    fn another_key_gets_no_answer() {
        let error = connect(&[1; 32], &[2; 32]).err().unwrap();
        assert!(error.to_string().contains("this run's key"));
    }
}
