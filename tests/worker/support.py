from reporting.specimen import Specimen

EXPIRED_LEASE = -1


def add_specimen(storage, *contents, key=None, **details):
    files = [(f"{index}.jpg", data) for index, data in enumerate(contents)]
    return storage.specimens.add_specimen(Specimen(**details), files, key)


def get_statuses(storage, report_id):
    return [field.status for field in storage.reports.get_record(report_id).fields]
