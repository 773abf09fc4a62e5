"""Group chat robots. Each posts plain text, and mentions the recipients and nobody else.

The whole text is escaped after a template is filled, so that no two values can join to make a mention.
"""

import base64
import hmac
import html
import json
import re
import time
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import urlencode

from reachd_adapters.contract import Failure
from reachd_adapters.failures import declined
from reachd_adapters.messages.carrier import Line, Message, SecretSlot, WebCarrier, check_size, not_understood, refusal
from reachd_adapters.messages.contacts import EVERYONE
from reachd_adapters.web.address import Url
from reachd_adapters.web.courier import Courier
from reachd_adapters.web.replies import Reply

_KEY = re.compile(r"[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*")
_IN_AN_ADDRESS = r"(?<=[a-z0-9]@)[a-z0-9-]{1,63}\.[a-z]"
_CALLS_EVERYONE = re.compile(
    rf"@(?!{_IN_AN_ADDRESS})(?=(?:_?all|everyone|here|channel)(?![a-z0-9])|所有人)", re.IGNORECASE
)
_OPENS_A_TAG = re.compile(r"<(?=\s*(?:@|at?\b))", re.IGNORECASE)
_SYSTEM_BUSY = -1
_SIGNATURE_BYTES = 100


def _without_calls(text: str) -> str:
    return _CALLS_EVERYONE.sub("\N{FULLWIDTH COMMERCIAL AT}", text)


def _inert(text: str) -> str:
    """For vendors whose text has markup and no escape. A full-width twin reads the same, and does nothing."""
    return _without_calls(_OPENS_A_TAG.sub("\N{FULLWIDTH LESS-THAN SIGN}", text))


def _json(payload: Mapping[str, Any]) -> bytes:
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode()


def _signature(key: str, text: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


class Robot(WebCarrier):
    is_room = True
    manner = "Posts to one group chat, and mentions those in `to`."

    reply_keys: ClassVar[tuple[str, str]] = ("errcode", "errmsg")
    waits_s: ClassVar[Mapping[int, float]] = {}
    """By the codes that say it is asked too often."""
    turned_away: ClassVar[frozenset[int]] = frozenset()
    """The codes that only an operator can remedy."""

    key: SecretSlot

    def _key(self, line: Line) -> str:
        if not _KEY.fullmatch(key := line.secret(self.key)):
            message = f"The key of {line.target} is only the end of the robot's address, without {self.url}."
            raise Failure("secret_unusable", message, may_have_happened=False)
        return key

    async def _post(self, line: Line, courier: Courier, rest: str, payload: Mapping[str, Any]) -> Mapping[str, Any]:
        headers = {"Content-Type": "application/json; charset=utf-8"}
        self._read(line, await self.request(line, courier, self.url.rstrip("/") + rest, headers, _json(payload)))
        return {}

    def _read(self, line: Line, reply: Reply) -> None:
        code_key, said_key = self.reply_keys
        content = reply.content()
        written = str(content.get(code_key)) if isinstance(content, dict) else ""
        code = int(written) if re.fullmatch(r"-?[0-9]{1,12}", written) else None
        if not reply.is_success and (reply.status != 400 or not code):
            raise refusal(line, reply)
        if code is None:
            raise not_understood(line)
        if code:
            raise self._failure(line, code, f"{code} {content.get(said_key, '')}")

    def _failure(self, line: Line, code: int, said: str) -> Failure:
        if code in self.turned_away:
            return line.unauthorized(said)
        said = f"It said: {line.quoted(said)}"
        if wait_s := self.waits_s.get(code):
            message = f"{line.target} is asked too often. {said}"
            return Failure(
                "upstream_rate_limited", message, may_have_happened=False, retryable=True, retry_after_s=wait_s
            )
        if code == _SYSTEM_BUSY:  # No vendor promises that nothing was posted.
            return Failure("upstream_error", f"{line.target} failed. {said}")
        message = f"{line.target} refused the message. {said}"
        return declined("upstream_refused", message)


class Slack(Robot):
    contact_key = "slack"

    url: Url = "https://hooks.slack.com/services"

    def check(self, message: Message) -> None:
        check_size(len(self._text(message)), 40_000, "characters")

    async def send(self, message: Message, line: Line, courier: Courier) -> Mapping[str, Any]:
        untouched = dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False)
        return await self._post(line, courier, f"/{self._key(line)}", {"text": self._text(message), **untouched})

    def _text(self, message: Message) -> str:
        mentions = ["<!channel>" if member == EVERYONE else f"<@{member}>" for member in message.addresses]
        return " ".join([*mentions, html.escape(_without_calls(message.whole), quote=False)])

    def _read(self, line: Line, reply: Reply) -> None:
        if reply.status in (403, 404, 410) and not reply.is_cut:  # Revoked, forbidden or archived.
            raise line.unauthorized(reply.body.decode(errors="replace"))
        if not reply.is_success:
            raise refusal(line, reply)
        if reply.body.strip() != b"ok":
            raise not_understood(line)


class WeCom(Robot):
    contact_key = "wecom"
    waits_s = {45009: 60}
    turned_away = frozenset({93000})

    url: Url = "https://qyapi.weixin.qq.com/cgi-bin/webhook/send"

    def check(self, message: Message) -> None:
        check_size(len(_inert(message.whole).encode()), 2048, "bytes")

    async def send(self, message: Message, line: Line, courier: Courier) -> Mapping[str, Any]:
        mentions = ["@all" if member == EVERYONE else member for member in message.addresses]
        payload = {"msgtype": "text", "text": {"content": _inert(message.whole), "mentioned_list": mentions}}
        return await self._post(line, courier, f"?{urlencode({'key': self._key(line)})}", payload)


class DingTalk(Robot):
    contact_key = "dingtalk"
    waits_s = {410100: 600, 130101: 600}
    turned_away = frozenset({300005, 310000, 400013, 400101, 400102, 400106})

    url: Url = "https://oapi.dingtalk.com/robot/send"
    signing_key: SecretSlot | None = None

    def check(self, message: Message) -> None:
        check_size(len(_json(self._payload(message))), 20_000, "bytes")

    async def send(self, message: Message, line: Line, courier: Courier) -> Mapping[str, Any]:
        query = {"access_token": self._key(line)}
        if self.signing_key:
            now_ms, secret = str(int(time.time() * 1000)), line.secret(self.signing_key)
            query |= {"timestamp": now_ms, "sign": _signature(secret, f"{now_ms}\n{secret}")}
        return await self._post(line, courier, f"?{urlencode(query)}", self._payload(message))

    def _payload(self, message: Message) -> dict[str, Any]:
        members = [member for member in message.addresses if member != EVERYONE]
        mentions = {"atUserIds": members, "isAtAll": EVERYONE in message.addresses}
        return {"msgtype": "text", "text": {"content": _inert(message.whole)}, "at": mentions}


class Feishu(Robot):
    contact_key = "feishu"
    reply_keys = ("code", "msg")
    waits_s = {11232: 60}
    turned_away = frozenset({19001, 19007, 19021, 19022, 19024})

    url: Url = "https://open.feishu.cn/open-apis/bot/v2/hook"
    signing_key: SecretSlot | None = None

    def check(self, message: Message) -> None:
        check_size(len(_json(self._payload(message))) + _SIGNATURE_BYTES, 20_000, "bytes")

    async def send(self, message: Message, line: Line, courier: Courier) -> Mapping[str, Any]:
        payload = self._payload(message)
        if self.signing_key:
            now_s = str(int(time.time()))
            payload |= {"timestamp": now_s, "sign": _signature(f"{now_s}\n{line.secret(self.signing_key)}", "")}
        return await self._post(line, courier, f"/{self._key(line)}", payload)

    def _payload(self, message: Message) -> dict[str, Any]:
        """Rich text, in which a mention is an element beside the text. Plain text is searched for tags and links."""
        mentions = [{"tag": "at", "user_id": member} for member in message.addresses]
        paragraphs = [[{"tag": "text", "text": _inert(message.text)}], *([mentions] if mentions else [])]
        post = {"title": _inert(message.subject), "content": paragraphs}
        return {"msg_type": "post", "content": {"post": {"zh_cn": post}}}
