"""Notes that no question asks for: routine records of the same imagined company, in the questions' vocabulary."""

import random
from collections.abc import Iterator

WORDS = {
    name: words.split(",")
    for name, words in {
        "service": "billing API,search cluster,mail relay,checkout page,mobile app,build server,VPN gateway,data "
        "warehouse,image cache,login service,payroll export,support portal,backup job,staging database,load balancer,"
        "message queue,analytics dashboard,warehouse scanner,invoice importer,public website,wiki,office printer",
        "fault": "timed out,ran out of memory,returned errors,was slow,lost its connection,rejected a certificate,"
        "filled its disk,restarted twice,dropped requests,sent duplicates,logged warnings,failed a health check",
        "fix": "a restart,a rollback,a config change,raising the limit,clearing the cache,a patch from the vendor,"
        "rotating the key,adding an index,waiting it out,replacing a cable",
        "role": "the finance lead,the office manager,the support team,the release manager,the legal team,the sales "
        "director,the night shift,the security officer,the recruiter,the warehouse worker,the designer,the auditor",
        "kind": "bakery,dental clinic,school,hotel,garage,law firm,florist,museum,brewery,gym,bookshop,farm,ferry "
        "line,pharmacy,theatre,library,vineyard,laundry,print shop,charity",
        "city": "Lisbon,Oslo,Lyon,Graz,Leeds,Turin,Gdansk,Malmo,Porto,Ghent,Cork,Brno,Basel,Riga,Utrecht,Bilbao",
        "ask": "a refund,a discount,a new password,a copy of the contract,a later delivery,more seats,a call back,a "
        "change of address,a data export,a training session,a credit note,an upgrade,a receipt,a cancellation",
        "goods": "laptops,paper,coffee,chairs,monitors,pallets,cables,toner,packaging,headsets,batteries,uniforms,"
        "cleaning supplies,phones,shelving,labels",
        "topic": "the budget,hiring,the roadmap,holiday cover,travel costs,the newsletter,pricing,the lease,insurance,"
        "onboarding,the tax return,test coverage,code review,the trade fair,overtime,parking,the fire drill,privacy",
        "outcome": "nothing was decided,it was put off until next month,a draft will follow,everyone agreed,more "
        "figures are needed,the plan stays as it is,a vote is planned,one objection remains",
        "state": "paid,overdue,disputed,sent again,approved,waiting for a signature,partly paid,cancelled",
        "module": "parser,scheduler,exporter,cart,router,uploader,report builder,settings page,date picker,installer",
        "change": "fixes a crash in,adds tests for,renames options of,speeds up,removes dead code from,updates the "
        "documentation of,upgrades a dependency of,translates",
        "month": "January,February,March,April,May,June,July,August,September,October,November,December",
        "day": "Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday",
    }.items()
}
FORMS = [
    ("Incident {n}", "The {service} {fault} on {day} for {small} minutes. It was solved by {fix}; {role} was told."),
    ("Ticket {n}", "The {kind} in {city} asked for {ask} in {month}. Passed to {role}, who answered on {day}."),
    ("Invoice {n}", "{large} euros for {goods}, from the {kind} in {city}, due {small} {month}. It is {state}."),
    ("Meeting {n}", "On {day} {role} talked about {topic} for {small} minutes; {outcome}."),
    ("Pull request {n}", "It {change} the {module} in the {service}. {small} files changed; merged on {day}."),
    ("Delivery {n}", "{small} boxes of {goods} reached {city} on {day}, {small} {month}. Signed for by {role}."),
    ("Check {n}", "Looked at the {service} in {month}: {large} requests, {small} errors, and it never {fault}."),
    ("Trip {n}", "In {month} {role} went to {city} about {topic}, saw the {kind} and spent {large} euros."),
    ("Reminder {n}", "Ask {role} about {topic} before {small} {month}, and mention that the {service} {fault}."),
    ("Feedback {n}", "The {kind} in {city} rates the {service} {small} out of 30 and would like {ask}."),
]


def filler(count: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(1)
    for number in range(count):
        slots = {name: rng.choice(words) for name, words in WORDS.items()}
        numbers = {"n": 1000 + number, "small": rng.randint(2, 28), "large": rng.randint(100, 9999)}
        title, text = rng.choice(FORMS)
        yield title.format(**numbers), text.format(**slots, **numbers)
