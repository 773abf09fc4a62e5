"""Mail, by SMTP: to all of its recipients, or to none.

Until the message itself is on its way, a failure is certain. From then on, only the server's own refusal is.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email import policy
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from typing import Annotated, Any

import aiosmtplib

from reachd_adapters.contract import Failure
from reachd_adapters.failures import declined
from reachd_adapters.messages.carrier import Carrier, Line, Message
from reachd_adapters.messages.contacts import Email
from reachd_adapters.messages.mail_server import MailServer
from reachd_adapters.web.courier import Courier, cause_of, unreachable
from reachd_edge.files.model import matching

_PORTS = {"tls": 465, "starttls": 587, "none": 25}
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_SIGN_IN_FIRST = 530
_GOODBYE_S = 1.0


class Smtp(Carrier, MailServer):
    contact_key = "email"
    manner = "Sends one mail to all in `to`."

    sender: Email
    sender_name: Annotated[str, matching(r"[^\x00-\x1f\x7f-\x9f\u2028\u2029]{0,100}", "one short line")] = ""
    reply_to: Email | None = None
    receipts: bool = False
    allow_addresses: bool = False

    @property
    def takes_addresses(self) -> bool:
        return self.allow_addresses

    def check(self, message: Message) -> None:
        """The limits that every channel has are below any server's."""

    async def send(self, message: Message, line: Line, courier: Courier) -> Mapping[str, Any]:
        message_id = f"<{line.attempt.task_id}@{self.sender.partition('@')[2]}>"
        letter = await asyncio.to_thread(self._letter, message, message_id)
        client = aiosmtplib.SMTP(
            hostname=self.host,
            port=self.port or _PORTS[self.security],
            use_tls=self.security == "tls",
            start_tls=self.security == "starttls",
            tls_context=await self.tls(line),
            timeout=None,
        )
        is_on_its_way = False
        try:
            async with asyncio.timeout(line.timeout_s):
                await client.connect()
                await self._sign_in(client, line)
                has_receipt = await self._address(client, message, line)
                is_on_its_way = True
                accepted = await client.data(letter)
        except (aiosmtplib.SMTPException, OSError) as error:
            raise _failure(line, error, is_on_its_way) from None
        else:
            with suppress(aiosmtplib.SMTPException, OSError):
                await client.quit(timeout=_GOODBYE_S)
        finally:
            client.close()
        return {"id": message_id, "detail": line.quoted(accepted.message), "receipt_requested": has_receipt}

    async def _sign_in(self, client: aiosmtplib.SMTP, line: Line) -> None:
        if client.is_ehlo_or_helo_needed:
            await client.ehlo()
        if self.user and self.token:
            await client.auth_xoauth2(self.user, line.secret(self.token))
        elif self.user and self.password:
            await client.login(self.user, line.secret(self.password))

    async def _address(self, client: aiosmtplib.SMTP, message: Message, line: Line) -> bool:
        has_receipt = self.receipts and client.supports_extension("dsn")
        await client.mail(self.sender, options=["RET=HDRS", f"ENVID={line.attempt.task_id}"] if has_receipt else [])
        for address in message.addresses:
            await client.rcpt(address, options=["NOTIFY=SUCCESS,FAILURE,DELAY"] if has_receipt else [])
        return has_receipt

    def _letter(self, message: Message, message_id: str) -> bytes:
        letter = EmailMessage(_POLICY)
        letter["From"] = Address(self.sender_name, addr_spec=self.sender)
        letter["To"] = ", ".join(message.addresses)
        if self.reply_to:
            letter["Reply-To"] = self.reply_to
        letter.set_raw("Subject", _subject(message.subject))
        letter["Date"] = datetime.now(UTC)
        letter["Message-ID"] = message_id
        letter["Auto-Submitted"] = "auto-generated"
        letter.set_content(message.text)
        if message.html:
            letter.add_alternative(message.html, subtype="html")
        return letter.as_bytes()


def _subject(text: str) -> str:
    """Assigned in the usual way, one that looks like an encoded word is decoded, line breaks and all.

    ASCII is not folded: the longest subject fits a line, and a fold before the first word is read as a space.
    """
    return text if text.isascii() and "=?" not in text else Header(text, "utf-8", header_name="Subject").encode()


def _failure(line: Line, error: Exception, is_on_its_way: bool) -> Failure:
    if isinstance(error, aiosmtplib.SMTPResponseException) and 400 <= error.code < 600:
        return _refusal(line, error)
    if is_on_its_way and isinstance(error, TimeoutError):
        return Failure("upstream_timeout", f"{line.target} did not confirm the mail in {line.timeout_s:g} s.")
    if is_on_its_way:
        return Failure("upstream_broken", f"{line.target} was given the mail, and did not confirm it.")
    if isinstance(error, TimeoutError):
        return unreachable(line.target, f"no answer in {line.timeout_s:g} s")
    if isinstance(error, OSError):
        return unreachable(line.target, cause_of(error.__cause__ or error))
    message = f"{line.target} does not offer what its settings need: {line.quoted(error)}"
    return Failure("bad_settings", message, may_have_happened=False)


def _refusal(line: Line, error: aiosmtplib.SMTPResponseException) -> Failure:
    said = f"{error.code} {error.message}"
    if error.code < 500:
        message = f"{line.target} cannot take the mail now. It said: {line.quoted(said)}"
        return Failure("upstream_busy", message, may_have_happened=False, retryable=True)
    if isinstance(error, aiosmtplib.SMTPAuthenticationError) or error.code == _SIGN_IN_FIRST:
        return line.unauthorized(said)
    if isinstance(error, aiosmtplib.SMTPRecipientRefused):
        message = f"{line.target} refused {error.recipient}, so nobody was sent the mail. It said: {line.quoted(said)}"
        return declined("recipient_refused", message)
    message = f"{line.target} refused the mail. It said: {line.quoted(said)}"
    is_about_content = isinstance(error, aiosmtplib.SMTPDataError)
    return Failure("upstream_refused", message, may_have_happened=False, callers_fault=is_about_content)
