"""Mock LIMS receivers on loopback. Each returns its scripted responses, and then accepts every message."""

import contextlib
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import hl7

from harness.processes import find_free_port


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


class MockReceiver:
    def __init__(self, handler):
        self.port, self.handler, self.scripted_responses, self.received = find_free_port(), handler, [], []

    @contextlib.contextmanager
    def run_server(self, *scripted_responses):
        self.scripted_responses[:] = scripted_responses
        with _Server(("127.0.0.1", self.port), self.handler) as server:
            server.receiver = self
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            yield self
            server.shutdown()

    def record_and_respond(self, message, default):
        self.received.append(message)
        return self.scripted_responses.pop(0) if self.scripted_responses else default


class MllpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        frame = b""
        while not frame.endswith(b"\x1c\r") and (byte := self.rfile.read(1)):
            frame += byte
        message = hl7.parse(frame[1:-2].decode())
        response = self.server.receiver.record_and_respond(message, "AA")
        if response == "timeout":
            self.rfile.read()
        elif response != "disconnect":
            acknowledgement = str(message.create_ack("AA" if response == "wrong id" else response))
            if response == "wrong id":
                acknowledgement = acknowledgement.replace(message["MSH.F10"], "another")
            # Two writes, to test reassembly of a fragmented frame.
            self.wfile.write(b"\x0b" + acknowledgement.encode())
            self.wfile.write(b"\x1c\r")


class HttpHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        response = self.server.receiver.record_and_respond((self.path, dict(self.headers), body), 200)
        if response == "timeout":
            self.rfile.read()
            return
        self.send_response(response)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
