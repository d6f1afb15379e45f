// Mutates one field of a protobuf message and writes the lengths around it anew. libFuzzer's own mutations
// mostly break those lengths, so the file is refused before the importer sees the change.
#include <algorithm>
#include <array>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

#include "target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace ferrule::fuzz {
namespace {

using Random = std::minstd_rand;
using protozero::pbf_wire_type;

struct Field {
  uint32_t tag;
  pbf_wire_type type;
  /// Without the key, and without the length if it has one.
  std::string payload;
};

/// Empty unless all of `bytes` reads as a message.
std::vector<Field> fields_of(std::string_view bytes) {
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type(), {}});
      if (field.type == pbf_wire_type::length_delimited) {
        field.payload = reader.get_string();
      } else {
        const char* start = reader.data().data();
        reader.skip();
        field.payload.assign(start, bytes.data() + bytes.size() - reader.length());
      }
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

std::string message_of(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    protozero::add_varint_to_buffer(&bytes, field.tag << 3 | static_cast<uint32_t>(field.type));
    if (field.type == pbf_wire_type::length_delimited)
      protozero::add_varint_to_buffer(&bytes, field.payload.size());
    bytes += field.payload;
  }
  return bytes;
}

/// Larger fields are likelier, since they hold more fields of their own.
size_t draw_field(const std::vector<Field>& fields, Random& random) {
  std::vector<double> weights;
  for (const Field& field : fields)
    weights.push_back(static_cast<double>(std::min<size_t>(field.payload.size(), 200) + 8));
  return std::discrete_distribution<size_t>(weights.begin(), weights.end())(random);
}

int64_t awkward_number(Random& random) {
  if (random() % 4 != 0) return static_cast<int64_t>(random() % 8 == 0 ? random() % 28 : random() % 10 - 3);
  if (random() % 4 == 0)
    return random() % 2 == 0 ? std::numeric_limits<int64_t>::max() : std::numeric_limits<int64_t>::min();
  const int64_t large = (int64_t{1} << random() % 63) - static_cast<int64_t>(random() % 2);
  return random() % 3 == 0 ? -large : large;
}

std::string scrambled(std::string bytes, size_t growth) {
  const size_t size = bytes.size();
  bytes.resize(size + growth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string mutated(const std::string& bytes, Random& random);

void mutate_payload(Field& field, Random& random) {
  std::string& payload = field.payload;
  if (field.type == pbf_wire_type::varint) {
    payload.clear();
    protozero::add_varint_to_buffer(&payload, awkward_number(random));
  } else if (field.type != pbf_wire_type::length_delimited) {
    const size_t size = payload.size();
    payload = scrambled(payload, 0);
    payload.resize(size);
  } else if (!payload.empty() && payload.size() % sizeof(int64_t) == 0 && fields_of(payload).empty()) {
    // Perhaps the raw data of a shape.
    const int64_t number = awkward_number(random);
    std::memcpy(&payload[random() % (payload.size() / sizeof(number)) * sizeof(number)], &number,
                sizeof(number));
  } else {
    payload = mutated(payload, random);
  }
}

std::string mutated(const std::string& bytes, Random& random) {
  std::vector<Field> fields = fields_of(bytes);
  if (fields.empty() || random() % 40 == 0) return scrambled(bytes, 16);
  const auto chosen = fields.begin() + draw_field(fields, random);
  switch (random() % 24) {
    case 0: fields.erase(chosen); break;
    case 1: fields.insert(chosen, Field(*chosen)); break;
    case 2: std::swap(*chosen, fields[random() % fields.size()]); break;
    default: mutate_payload(*chosen, random);
  }
  return message_of(fields);
}

/// Puts a field of `donor`, such as an attribute or an operator's name, at a like place in `bytes`.
std::string grafted(const std::string& bytes, std::string_view donor, Random& random) {
  std::vector<Field> fields = fields_of(bytes);
  const std::vector<Field> offered = fields_of(donor);
  if (fields.empty() || offered.empty()) return std::string(donor);
  const Field& graft = offered[draw_field(offered, random)];
  std::vector<Field*> alike;
  for (Field& field : fields) {
    if (field.tag == graft.tag && field.type == graft.type) alike.push_back(&field);
  }
  if (alike.empty() || random() % 10 == 0) {
    fields.push_back(graft);
  } else {
    std::string& payload = alike[random() % alike.size()]->payload;
    const bool descends = graft.type == pbf_wire_type::length_delimited && random() % 8 != 0;
    payload = descends ? grafted(payload, graft.payload, random) : graft.payload;
  }
  return message_of(fields);
}

size_t deliver(const std::string& bytes, uint8_t* to, size_t capacity) {
  const size_t size = std::min(bytes.size(), capacity);
  std::copy_n(bytes.begin(), size, to);
  return size;
}

}  // namespace
}  // namespace ferrule::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  using namespace ferrule::fuzz;
  Random random(seed);
  return deliver(mutated(std::string(as_text(data, size)), random), data, capacity);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* result, size_t capacity,
                                            unsigned seed) {
  using namespace ferrule::fuzz;
  Random random(seed);
  const std::string bytes(as_text(first, first_size));
  return deliver(grafted(bytes, as_text(second, second_size), random), result, capacity);
}
