//! Fetches a plan and launches it through OpenCL, with no Kernmill code:
//! `KERNMILL_URL=http://127.0.0.1:7433 cargo run`.

mod opencl;

use std::collections::HashMap;
use std::error::Error;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{from_slice, from_value, json, Value};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Plain HTTP, for a daemon on this machine. Any HTTP library would do.
fn ask(method: &str, path: &str, body: &str) -> Result<Vec<u8>> {
    // There is no default: any user can take a port first, and this program runs what it is served.
    let url = std::env::var("KERNMILL_URL").map_err(|_| "name a daemon that you trust in KERNMILL_URL")?;
    let host = url.trim_start_matches("http://").trim_end_matches('/');
    let mut socket = TcpStream::connect(host)?;
    let headers = format!("Host: {host}\r\nContent-Length: {}", body.len());
    write!(socket, "{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}")?;
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply)?;
    let end = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").ok_or("the answer is cut off")?;
    let body = reply.split_off(end + 4);
    match reply.get(9..12) {
        Some(b"200") => Ok(body),
        _ => Err(text(&from_slice::<Value>(&body)?["detail"]).into()),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn main() -> Result<()> {
    let device = opencl::Device::first()?;
    // The daemon may number its devices otherwise, or be on another machine.
    let (name, driver) = (device.text(opencl::NAME)?, device.text(opencl::DRIVER_VERSION)?);
    let listing: Value = from_slice(&ask("GET", "/v1/devices", "")?)?;
    let is_ours = |it: &&Value| it["backend"] == "opencl" && it["name"] == name && it["driver"] == driver;
    let ours = list(&listing["devices"]).iter().find(is_ours).ok_or(format!("the daemon has no {name}"))?;

    let workload = json!({"op": "softmax", "inputs": {"x": [1, 4]}});
    let request = json!({"workload": workload, "device": ours["fingerprint"], "features": []});
    let answer: Value = from_slice(&ask("POST", "/v1/compile", &request.to_string())?)?;
    let plan = &answer["plan"];

    let mut buffers = HashMap::new();
    for buffer in list(&plan["buffers"]) {
        buffers.insert(text(&buffer["name"]), device.allocate(from_value(buffer["bytes"].clone())?)?);
    }
    let mut values = [1.0, 2.0, 3.0, 4.0];
    device.write(buffers["x"], &values)?;

    for launch in list(&plan["launches"]) {
        let binary = ask("GET", &format!("/v1/binaries/{}", text(&launch["binary"])), "")?;
        let kernel = device.load(&binary, text(&launch["kernel"]))?;
        for (index, argument) in (0..).zip(list(&launch["args"])) {
            let (kind, value) = argument.as_object().and_then(|a| a.iter().next()).ok_or("an empty argument")?;
            match kind.as_str() {
                "buffer" => kernel.set(index, buffers[text(value)]),
                "int32" => kernel.set(index, from_value::<i32>(value.clone())?),
                "uint32" => kernel.set(index, from_value::<u32>(value.clone())?),
                "int64" => kernel.set(index, from_value::<i64>(value.clone())?),
                "float32" => kernel.set(index, from_value::<f32>(value.clone())?),
                other => Err(format!("an argument of type {other}").into()),
            }?;
        }
        device.launch(&kernel, from_value(launch["grid"].clone())?, from_value(launch["block"].clone())?)?;
    }

    device.read(buffers["out"], &mut values)?;
    for value in values {
        println!("{value}");
    }
    Ok(())
}
